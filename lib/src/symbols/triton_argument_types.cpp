#include "symbols/triton_argument_types.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/number_type.hpp"
#include "symbols/type_check.hpp"

namespace cumod::detail {
namespace {

/// Returns the name of the equivalent CUDA type. Any other number counts as an integer of either signedness.
std::string_view get_cuda_type_name(const TritonElement& element) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 16> cuda_names{{
      {"i1", "bool"},
      {"u1", "bool"},
      {"i8", "signed char"},
      {"u8", "unsigned char"},
      {"i16", "short"},
      {"u16", "unsigned short"},
      {"i32", "int"},
      {"u32", "unsigned int"},
      {"i64", "long"},
      {"u64", "unsigned long"},
      {"fp16", "__half"},
      {"bf16", "__nv_bfloat16"},
      {"fp32", "float"},
      {"fp64", "double"},
      {"fp8e4nv", "__nv_fp8_e4m3"},
      {"fp8e5", "__nv_fp8_e5m2"},
  }};
  if (element.category == TritonElement::Category::signless_integer) return element.name;
  const auto* found = std::ranges::find(cuda_names, element.name, [](const auto& names) { return names.first; });
  return found != cuda_names.end() ? found->second : element.name;
}

}  // namespace

TritonArgumentTypes::TritonArgumentTypes(const TritonKernel& kernel) : kernel_(kernel), signature_(make_signature()) {}

const TypeInfo& TritonArgumentTypes::add_type(const TritonArgument& argument) {
  const auto add_pointer = [&](const TypeInfo& pointee) -> const TypeInfo& {
    return types_.emplace_back(TypeInfo{TypeKind::pointer, pointee.name + "*", sizeof(void*), &pointee});
  };
  switch (argument.kind) {
    case TritonArgument::Kind::one: return types_.emplace_back(TypeInfo{TypeKind::number, "int", sizeof(int)});
    case TritonArgument::Kind::none: return add_pointer(types_.emplace_back(TypeInfo{TypeKind::opaque, "void"}));
    case TritonArgument::Kind::tensor_map:
      return types_.emplace_back(TypeInfo{TypeKind::structure, "CUtensorMap", sizeof(CUtensorMap)});
    default: break;
  }
  const TypeInfo& number = types_.emplace_back(TypeInfo{
      TypeKind::number, std::string(get_cuda_type_name(*argument.element)), argument.element->get_size_bytes()});
  return argument.kind == TritonArgument::Kind::scalar ? number : add_pointer(number);
}

Signature TritonArgumentTypes::make_signature() {
  KernelInfo info;
  for (const TritonArgument& argument : kernel_.arguments) {
    const TypeInfo& type = add_type(argument);
    parameters_.push_back({argument.name, &type});
    info.parameters.push_back({0, static_cast<std::uint32_t>(type.size_bytes)});
  }
  return Signature(info, parameters_);
}

std::string TritonArgumentTypes::describe_mismatch(std::span<const Argument> arguments) const {
  if (arguments.size() != parameters_.size()) {
    return fmt::format("got {}, but the kernel takes {}: ({}). Omit constexpr arguments{}.",
                       pluralize(arguments.size(), "argument"), parameters_.size(),
                       escape_string(kernel_.format_arguments()),
                       kernel_.is_exported ? "" : ", scratch pointers, and each None or 1 that Triton removed");
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Argument& argument = arguments[index];
    if (accepts(index, argument)) continue;
    const bool has_buffer = argument.type == tensor_descriptor_type && argument.value != nullptr;
    return fmt::format(
        "{} is {}{}, but the kernel takes {}.", describe_argument(index), describe_argument_type(argument.type),
        has_buffer ? " of " + describe_type(get_checked_type(argument)) : "", kernel_.arguments[index].format_type());
  }
  return "";
}

std::string TritonArgumentTypes::describe_mismatch(std::span<const ArgumentType> types) const {
  std::vector<Argument> arguments(types.size());
  std::ranges::transform(types, arguments.begin(), [](ArgumentType type) { return Argument{nullptr, nullptr, type}; });
  return describe_mismatch(arguments);
}

std::size_t TritonArgumentTypes::count_exact_matches(std::span<const Argument> arguments) const {
  std::size_t count = 0;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const TypeInfo& type = *parameters_[index].type;
    const auto number = find_number_type((type.element != nullptr ? *type.element : type).name);
    if (!kernel_.arguments[index].is_integer() && number && number->scalar == get_checked_type(arguments[index]).scalar)
      ++count;
  }
  return count;
}

}  // namespace cumod::detail
