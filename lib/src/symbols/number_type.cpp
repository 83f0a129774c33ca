#include "symbols/number_type.hpp"

#include <algorithm>

#include "format/type_table.hpp"
#include "support/error.hpp"

namespace cumod::detail {
namespace {

struct ScalarInfo {
  std::string_view name;
  Representation representation;
};

/// In the order of `ScalarType`.
constexpr std::array<ScalarInfo, static_cast<std::size_t>(ScalarType::integer)> scalars{{
    {"bool", {Encoding::character, 1}},
    {"char", {Encoding::character, 1}},
    {"signed char", {Encoding::character, 1}},
    {"unsigned char", {Encoding::character, 1}},
    {"short", {Encoding::signed_integer, 2}},
    {"unsigned short", {Encoding::unsigned_integer, 2}},
    {"int", {Encoding::signed_integer, 4}},
    {"unsigned int", {Encoding::unsigned_integer, 4}},
    {"long", {Encoding::signed_integer, 8}},
    {"unsigned long", {Encoding::unsigned_integer, 8}},
    {"long long", {Encoding::signed_integer, 8}},
    {"unsigned long long", {Encoding::unsigned_integer, 8}},
    {"float", {Encoding::floating_point, 4}},
    {"double", {Encoding::floating_point, 8}},
    {"__half", {Encoding::half, 2}},
    {"__nv_bfloat16", {Encoding::bfloat16, 2}},
    {"__nv_fp8_e4m3", {Encoding::fp8_e4m3, 1}},
    {"__nv_fp8_e5m2", {Encoding::fp8_e5m2, 1}},
}};

bool is_integer(Encoding encoding) { return encoding <= Encoding::integer; }

}  // namespace

std::optional<Representation> find_representation(ScalarType scalar, std::size_t element_bytes) {
  if (scalar < ScalarType::integer) return scalars[static_cast<std::size_t>(scalar)].representation;
  if (scalar > ScalarType::pointer) return std::nullopt;
  return Representation{scalar == ScalarType::pointer ? Encoding::pointer : Encoding::integer, element_bytes};
}

std::optional<Representation> find_representation(const TypeInfo& type) {
  if (type.kind == TypeKind::pointer) return Representation{Encoding::pointer, type.size_bytes};
  if (type.kind == TypeKind::enumeration) return Representation{Encoding::integer, type.size_bytes};
  if (type.kind != TypeKind::number || type.size_bytes == 0) return std::nullopt;
  if (const auto number = find_number_type(type.name)) return find_representation(number->scalar, 0);
  if (type.name == ptx_integer_name) return Representation{Encoding::ptx_bits, type.size_bytes};
  if (type.size_bytes > sizeof(std::uint64_t)) return std::nullopt;
  return Representation{Encoding::integer, type.size_bytes};  // A wide character, or an address.
}

bool are_equivalent(Representation left, Representation right, bool ignores_sign) {
  if (left.size_bytes != right.size_bytes) return false;
  if (left.encoding == right.encoding) return true;
  if (left.encoding == Encoding::ptx_bits) return right.encoding != Encoding::floating_point;
  if (right.encoding == Encoding::ptx_bits) return left.encoding != Encoding::floating_point;
  return is_integer(left.encoding) && is_integer(right.encoding) &&
         (ignores_sign || left.encoding == Encoding::integer || right.encoding == Encoding::integer);
}

std::optional<NumberType> find_number_type(std::string_view name) {
  const auto* found = std::ranges::find(scalars, name, &ScalarInfo::name);
  if (found == scalars.end()) return find_cuda_number_type(name);
  return NumberType{static_cast<ScalarType>(found - scalars.begin()), 1};
}

std::string format_element_type(ArgumentType type) {
  switch (type.scalar) {
    case ScalarType::integer: return "integer";
    case ScalarType::pointer: return "pointer";
    case ScalarType::structure: return "struct";
    case ScalarType::untyped: return "value";
    default: break;
  }
  const auto& [name, representation] = scalars[static_cast<std::size_t>(type.scalar)];
  const std::size_t component_count = type.element_bytes / representation.size_bytes;
  return component_count == 1 ? std::string(name) : fmt::format("vector of {} {}", component_count, name);
}

}  // namespace cumod::detail
