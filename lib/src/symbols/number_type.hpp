#pragma once

#include <optional>
#include <string>

#include <cumod/host_type.hpp>
#include <cumod/types.hpp>

namespace cumod::detail {

/// How the bits of a scalar are interpreted.
enum class Encoding {
  character,  ///< Any integer of one byte.
  signed_integer,
  unsigned_integer,
  integer,   ///< Of either signedness.
  ptx_bits,  ///< What PTX declares as an integer: anything but a `float` or `double`.
  floating_point,
  half,
  bfloat16,
  fp8_e4m3,
  fp8_e5m2,
  pointer,
};

/// The representation of a scalar, or of each component of a vector.
struct Representation {
  Encoding encoding;
  std::size_t size_bytes;

  friend bool operator==(const Representation&, const Representation&) = default;
};

/// Returns nothing for a struct and for untyped bytes.
std::optional<Representation> find_representation(ScalarType scalar, std::size_t element_bytes);
/// Returns nothing unless `type` is a number, an enum or a pointer.
std::optional<Representation> find_representation(const TypeInfo& type);

/// Returns whether values of the two representations mean the same.
bool are_equivalent(Representation left, Representation right, bool ignores_sign);

/// Returns the builtin or CUDA type `name`.
std::optional<NumberType> find_number_type(std::string_view name);

/// Returns a phrase such as "float" or "vector of 4 float".
std::string format_element_type(ArgumentType type);

}  // namespace cumod::detail
