#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

// Describes host types at compile time, for comparison with the types in device code.
namespace cumod::detail {

using Builtins = std::tuple<bool, char, signed char, unsigned char, short, unsigned short, int, unsigned, long,
                            unsigned long, long long, unsigned long long, float, double>;

/// The type of a scalar, or of each component of a vector. The first values are the indices into `Builtins`.
enum class ScalarType : std::uint16_t {
  half = std::tuple_size_v<Builtins>,
  bfloat16,
  fp8_e4m3,
  fp8_e5m2,
  integer,  ///< Of either signedness: an enum or a wide character.
  pointer,
  structure,
  untyped,  ///< `void`, `std::byte` or an incomplete type.
};

/// Returns the index of `T` in `Builtins`, or `ScalarType::structure`.
template <class T, std::size_t Index = 0>
constexpr ScalarType get_builtin_type() {
  if constexpr (Index == std::tuple_size_v<Builtins>) {
    return ScalarType::structure;
  } else if constexpr (std::is_same_v<T, std::tuple_element_t<Index, Builtins>>) {
    return static_cast<ScalarType>(Index);
  } else {
    return get_builtin_type<T, Index + 1>();
  }
}

struct NumberType {
  ScalarType scalar;
  std::uint32_t component_count;
};

/// Returns the content of CUDA's half-precision, fp8 or vector type `name`.
constexpr std::optional<NumberType> find_cuda_number_type(std::string_view name) {
  constexpr std::pair<std::string_view, NumberType> fixed_types[] = {
      {"__half", {ScalarType::half, 1}},
      {"_Float16", {ScalarType::half, 1}},
      {"__half2", {ScalarType::half, 2}},
      {"__nv_bfloat16", {ScalarType::bfloat16, 1}},
      {"__bf16", {ScalarType::bfloat16, 1}},
      {"__nv_bfloat162", {ScalarType::bfloat16, 2}},
      {"__nv_fp8_e4m3", {ScalarType::fp8_e4m3, 1}},
      {"__nv_fp8x2_e4m3", {ScalarType::fp8_e4m3, 2}},
      {"__nv_fp8x4_e4m3", {ScalarType::fp8_e4m3, 4}},
      {"__nv_fp8_e5m2", {ScalarType::fp8_e5m2, 1}},
      {"__nv_fp8x2_e5m2", {ScalarType::fp8_e5m2, 2}},
      {"__nv_fp8x4_e5m2", {ScalarType::fp8_e5m2, 4}},
      {"dim3", {get_builtin_type<unsigned>(), 3}},
  };
  for (const auto& [type_name, type] : fixed_types) {
    if (name == type_name) return type;
  }
  constexpr std::pair<std::string_view, ScalarType> vector_prefixes[] = {
      {"char", get_builtin_type<signed char>()},
      {"uchar", get_builtin_type<unsigned char>()},
      {"short", get_builtin_type<short>()},
      {"ushort", get_builtin_type<unsigned short>()},
      {"int", get_builtin_type<int>()},
      {"uint", get_builtin_type<unsigned>()},
      {"long", get_builtin_type<long>()},
      {"ulong", get_builtin_type<unsigned long>()},
      {"longlong", get_builtin_type<long long>()},
      {"ulonglong", get_builtin_type<unsigned long long>()},
      {"float", get_builtin_type<float>()},
      {"double", get_builtin_type<double>()},
  };
  if (name.ends_with("_16a") || name.ends_with("_32a")) name.remove_suffix(4);  // The alignment.
  if (name.empty() || name.back() < '1' || name.back() > '4') return std::nullopt;
  for (const auto& [prefix, scalar] : vector_prefixes) {
    if (name.substr(0, name.size() - 1) == prefix)
      return NumberType{scalar, static_cast<std::uint32_t>(name.back() - '0')};
  }
  return std::nullopt;
}

/// CUDA's types are recognized by name, so that their headers are not needed and their names stay undeclared.
template <class T>
constexpr std::optional<NumberType> find_cuda_number_type() {
  const std::string_view signature = __PRETTY_FUNCTION__;  // Ends with "T = float4]".
  const std::size_t begin = signature.rfind("T = ") + 4;
  return find_cuda_number_type(signature.substr(begin, signature.size() - 1 - begin));
}

template <class T>
struct ElementOf {
  using Type = std::remove_all_extents_t<T>;
};
template <class T, std::size_t N>
struct ElementOf<std::array<T, N>> {
  using Type = T;
};

/// Whether a `T` may be copied byte by byte. CUDA gives `__half2` and `__nv_bfloat162` their own copy constructors.
template <class T>
concept BitwiseCopyable = std::is_trivially_copyable_v<T> ||
    find_cuda_number_type<std::remove_cv_t<typename ElementOf<T>::Type>>()
.has_value();

/// The type of a value, or of a pointer to it.
struct alignas(std::uint64_t) ArgumentType {
  std::uint32_t element_bytes;  ///< The size of the value or the pointee. It is 0 for an untyped pointee.
  ScalarType scalar;
  std::uint16_t is_pointer = 0;

  constexpr std::size_t get_size_bytes() const { return is_pointer != 0 ? sizeof(void*) : element_bytes; }
  friend constexpr auto operator<=>(const ArgumentType&, const ArgumentType&) = default;
};

/// Returns the type of the innermost elements of `T` in memory. For those, a pointer has no pointee type.
template <class T>
constexpr ArgumentType get_element_type() {
  using Element = std::remove_cv_t<typename ElementOf<T>::Type>;
  if constexpr (!std::is_same_v<Element, T>) {
    return get_element_type<Element>();
  } else if constexpr (requires {
                         requires std::is_object_v<T> && !std::is_same_v<T, std::byte>;
                         sizeof(T);
                       }) {
    constexpr auto size_bytes = static_cast<std::uint32_t>(sizeof(T));
    if constexpr (get_builtin_type<T>() != ScalarType::structure) {
      return {size_bytes, get_builtin_type<T>()};
    } else if constexpr (std::is_pointer_v<T>) {
      return {size_bytes, ScalarType::pointer};
    } else if constexpr (std::is_enum_v<T> || std::is_integral_v<T>) {
      return {size_bytes, ScalarType::integer};
    } else {
      constexpr std::optional<NumberType> number = find_cuda_number_type<T>();
      return {size_bytes, number ? number->scalar : ScalarType::structure};
    }
  } else {
    return {0, ScalarType::untyped};
  }
}

/// Returns the type of a value of `T`.
template <class T>
constexpr ArgumentType get_value_type() {
  if constexpr (std::is_null_pointer_v<T>) {
    return get_value_type<void*>();
  } else if constexpr (std::is_pointer_v<T>) {
    constexpr ArgumentType pointee = get_element_type<std::remove_pointer_t<T>>();
    return {pointee.element_bytes, pointee.scalar, 1};
  } else if constexpr (std::is_enum_v<T>) {
    return get_value_type<std::underlying_type_t<T>>();
  } else if constexpr (std::is_same_v<typename ElementOf<T>::Type, T>) {
    return get_element_type<T>();
  } else {
    return {sizeof(T), ScalarType::structure};
  }
}

}  // namespace cumod::detail
