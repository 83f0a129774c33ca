#pragma once

#include <deque>

#include <cumod/tensor_map.hpp>

#include "format/triton_kernel.hpp"
#include "symbols/signature.hpp"

namespace cumod::detail {

/// The integer types of `Builtins`, which come first.
inline constexpr auto builtin_integer_count = static_cast<std::size_t>(get_builtin_type<float>());

struct BuiltinInteger {
  std::uint8_t size_bytes;
  bool is_signed;
};

inline constexpr auto builtin_integers = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{BuiltinInteger{sizeof(std::tuple_element_t<Index, Builtins>),
                                   std::is_signed_v<std::tuple_element_t<Index, Builtins>>}...};
}
(std::make_index_sequence<builtin_integer_count>());

/// Returns null unless `type` is one integer or a `bool`.
inline const BuiltinInteger* find_builtin_integer(ArgumentType type) {
  const auto index = static_cast<std::size_t>(type.scalar);
  const bool is_integer =
      type.is_pointer == 0 && index < builtin_integer_count && builtin_integers[index].size_bytes == type.element_bytes;
  return is_integer ? &builtin_integers[index] : nullptr;
}

/// The arguments of a Triton kernel as a `Signature`. As in Python, an integer parameter accepts every integer type,
/// and the launch checks the value. Thread-safe.
class TritonArgumentTypes {
 public:
  /// `kernel` must outlive this object.
  explicit TritonArgumentTypes(const TritonKernel& kernel);
  TritonArgumentTypes(const TritonArgumentTypes&) = delete;
  TritonArgumentTypes& operator=(const TritonArgumentTypes&) = delete;

  /// `index` must be below the number of arguments.
  bool accepts(std::size_t index, const Argument& argument) const {
    const TritonArgument& parameter = kernel_.arguments[index];
    if (parameter.kind == TritonArgument::Kind::descriptor) {
      return argument.type == tensor_descriptor_type &&
             (argument.value == nullptr || signature_.accepts(index, get_checked_type(argument)));
    }
    return (parameter.is_integer() && find_builtin_integer(argument.type) != nullptr) ||
           signature_.accepts(index, argument.type);
  }

  /// Returns why the types of `arguments` do not match, or an empty string if they do. Only the value of a descriptor
  /// is read, unless it is null.
  std::string describe_mismatch(std::span<const Argument> arguments) const;
  std::string describe_mismatch(std::span<const ArgumentType> types) const;
  /// Returns a phrase such as "argument 2 (count)".
  std::string describe_argument(std::size_t index) const { return signature_.describe_argument(index); }

  /// Returns the number of `arguments` whose element type is exactly the parameter's.
  std::size_t count_exact_matches(std::span<const Argument> arguments) const;

 private:
  /// Returns the type of `argument`, or for a descriptor that of its buffer.
  static ArgumentType get_checked_type(const Argument& argument) {
    if (argument.type != tensor_descriptor_type) return argument.type;
    return static_cast<const TensorLayout*>(argument.value)->pointer_type;
  }

  const TypeInfo& add_type(const TritonArgument& argument);
  Signature make_signature();

  const TritonKernel& kernel_;
  std::deque<TypeInfo> types_;
  std::vector<VariableInfo> parameters_;
  Signature signature_;
};

}  // namespace cumod::detail
