#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include <cumod/types.hpp>

namespace cumod::detail {

namespace limits {
inline constexpr std::size_t type_depth = 64;             ///< Of structs, arrays and qualifiers in each other.
inline constexpr std::size_t fields = 1 << 14;            ///< Of one struct.
inline constexpr std::size_t type_table_bytes = 1 << 27;  ///< The memory of one table's types, fields and names.
}  // namespace limits

/// The name of the `TypeKind::number` that PTX declares as an integer. It may be a pointer or any other bits too.
inline constexpr std::string_view ptx_integer_name = "integer";

/// The types of the kernels and globals of one translation unit.
class TypeTable {
 public:
  TypeTable() = default;
  TypeTable(TypeTable&&) = default;  // Moving a deque keeps the addresses of its elements.

  /// These throw `invalid_image` if the table exceeds its size limit. The address of a type never changes.
  TypeInfo& add_type(TypeInfo type);
  void add_variable(std::vector<VariableInfo>& variables, VariableInfo variable);

  /// Throws `invalid_image` unless every field and element lies inside its type, and no type contains itself.
  void validate() const;

  std::unordered_map<std::string, std::vector<VariableInfo>> kernels;  ///< The parameters, by symbol.
  std::unordered_map<std::string, VariableInfo> globals;               ///< By symbol.

 private:
  void count_bytes(std::size_t size_bytes);

  std::deque<TypeInfo> types_;
  std::size_t size_bytes_ = 0;
};

/// Returns the innermost element type of an array, and any other `type` unchanged.
inline const TypeInfo& strip_arrays(const TypeInfo& type) {
  return type.kind == TypeKind::array ? strip_arrays(*type.element) : type;
}

inline bool is_mangled(std::string_view symbol) { return symbol.starts_with("_Z"); }

/// Returns the number of bytes that hold `field`.
inline std::size_t get_storage_bytes(const VariableInfo& field) {
  return field.bit_count != 0 ? (std::size_t{field.bit_offset} + field.bit_count + 7) / 8 : field.type->size_bytes;
}

}  // namespace cumod::detail
