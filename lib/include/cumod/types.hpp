#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace cumod {

struct TypeInfo;

/// A kernel parameter, a global, or a field of a struct or union.
struct VariableInfo {
  std::string name;                ///< The name in the source. Empty if there is none, or if it is unknown.
  const TypeInfo* type = nullptr;  ///< Never null in a result of cumod.
  bool is_const = false;           ///< Whether the variable itself, or each element of an array, is `const`.
  std::size_t offset_bytes = 0;    ///< The offset of a field in its struct.
  std::uint32_t bit_offset = 0;    ///< The first bit of a bit-field in the byte at `offset_bytes`, from 0 to 7.
  std::uint32_t bit_count = 0;     ///< The width of a bit-field, or 0.
};

/// The category of a `TypeInfo`.
enum class TypeKind {
  opaque,  ///< `void`, untyped bytes, or a type whose definition is unknown.
  number,  ///< An integer or floating-point type, half precision and fp8 included, or a CUDA vector of them.
  enumeration,
  pointer,  ///< A pointer or a reference.
  function,
  array,
  structure,
  union_type,
};

/// A type in device code, with its typedefs resolved. Types can refer to each other in cycles through pointers.
struct TypeInfo {
  TypeKind kind = TypeKind::opaque;    ///< The category.
  std::string name;                    ///< Such as "const float*", "Particle" or "int[4]", without namespaces.
  std::size_t size_bytes = 0;          ///< The result of `sizeof`, or 0 if it is unknown.
  const TypeInfo* element = nullptr;   ///< The pointee of a pointer or the element of an array, and otherwise null.
  std::vector<VariableInfo> fields{};  ///< Of a struct or union, including those of its base classes.
};

}  // namespace cumod
