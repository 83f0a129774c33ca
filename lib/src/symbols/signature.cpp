#include "symbols/signature.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/number_type.hpp"
#include "symbols/source_name.hpp"
#include "symbols/type_check.hpp"
#include "symbols/type_layout.hpp"

namespace cumod::detail {
namespace {

std::string_view strip_qualifiers(std::string_view type) {
  for (const std::string_view qualifier : {" restrict", " volatile", " const"}) {
    if (type.ends_with(qualifier)) type.remove_suffix(qualifier.size());
  }
  return type;
}

/// Returns the demangled type `name`, without the pointee of a pointer. A name does not tell a struct from an enum.
TypeInfo parse_demangled_type(std::string_view name) {
  const std::string_view type = strip_qualifiers(name);
  if (type.ends_with('*') || (contains(type, "(*") && (type.ends_with(')') || type.ends_with(']'))))
    return {TypeKind::pointer, std::string(name), sizeof(void*)};
  const std::optional<NumberType> number = find_number_type(type);
  if (!number) return {TypeKind::opaque, std::string(name)};
  return {TypeKind::number, std::string(type),
          number->component_count * find_representation(number->scalar, 0)->size_bytes};
}

bool is_exact_match(const TypeInfo& parameter, ArgumentType argument) {
  if ((parameter.kind == TypeKind::pointer) != (argument.is_pointer != 0)) return false;
  const TypeInfo& type = parameter.kind == TypeKind::pointer ? *parameter.element : parameter;
  if (type.kind != TypeKind::number) return argument.scalar >= ScalarType::integer;
  return find_number_type(type.name)->scalar == argument.scalar && type.size_bytes == argument.element_bytes;
}

bool is_opaque(const VariableInfo& parameter) {
  return (parameter.type->kind == TypeKind::pointer ? parameter.type->element : parameter.type)->kind ==
         TypeKind::opaque;
}

}  // namespace

std::string describe_argument_type(ArgumentType type) {
  return type == tensor_descriptor_type ? "a TensorDescriptor" : describe_type(type);
}

Signature::Signature(const KernelInfo& kernel, std::span<const VariableInfo> parameters)
    : checks_(kernel.parameters.size()), parameters_(parameters) {
  for (std::size_t index = 0; index < size(); ++index) checks_[index].size_bytes = kernel.parameters[index].size;
  SourceName source = demangle(kernel.symbol);
  text_ = source.signature();
  const std::vector<std::string> names = std::move(source).take_parameter_types(size());
  mangled_.reserve(names.size());
  mangled_types_.reserve(2 * names.size());
  for (const std::string& name : names) {
    TypeInfo& type = mangled_types_.emplace_back(parse_demangled_type(name));
    mangled_.push_back({"", &type});
    if (type.kind != TypeKind::pointer) continue;
    const std::string_view pointer = strip_qualifiers(name);
    TypeInfo pointee = parse_demangled_type(pointer.ends_with('*') ? pointer.substr(0, pointer.size() - 1) : "void");
    type.element = &mangled_types_.emplace_back(std::move(pointee));
  }
}

bool Signature::check_argument(std::size_t index, ArgumentType type) const {
  const auto key = std::bit_cast<std::uint64_t>(type);
  if (checks_[index].last_rejected.load(std::memory_order_relaxed) == key) return false;
  // A mangled name is checked too, because it tells `unsigned char*` from `std::byte*` and DWARF does not.
  if (type.get_size_bytes() != checks_[index].size_bytes ||
      (!parameters_.empty() && !accepts_argument(*parameters_[index].type, type)) ||
      (!mangled_.empty() && !accepts_argument(*mangled_[index].type, type))) {
    checks_[index].last_rejected.store(key, std::memory_order_relaxed);
    return false;
  }
  checks_[index].last_accepted.store(key, std::memory_order_relaxed);
  return true;
}

std::string Signature::describe_count_mismatch(std::size_t argument_count) const {
  std::string text = fmt::format("got {}, but the kernel takes {}.", pluralize(argument_count, "argument"), size());
  const auto is_pointer_sized = [](const Check& check) { return check.size_bytes == sizeof(void*); };
  const auto is_unnamed = [](const VariableInfo& parameter) { return parameter.name.empty(); };
  if (mangled_.empty() && std::ranges::all_of(parameters_, is_unnamed) && argument_count < size() &&
      size() - argument_count <= 2 &&
      std::ranges::all_of(std::span(checks_).subspan(argument_count), is_pointer_sized)) {
    text += fmt::format(
        " If Triton built it: Triton appends scratch pointers, for global and profiling memory, to the arguments in "
        "the source. Pass nullptr for {} unless the kernel's metadata gives a scratch size, or load its .json file "
        "instead.",
        size() - argument_count == 2 ? "both" : "the last");
  }
  return text;
}

std::string Signature::describe_argument(std::size_t index) const {
  if (parameters_.empty() || parameters_[index].name.empty()) return fmt::format("argument {}", index + 1);
  return fmt::format("argument {} ({})", index + 1, escape_string(parameters_[index].name));
}

std::string Signature::describe_mismatch(std::span<const ArgumentType> types) const {
  if (types.size() != size()) return describe_count_mismatch(types.size());
  const std::span<const VariableInfo> parameters = get_parameters();
  for (std::size_t index = 0; index < size(); ++index) {
    if (accepts(index, types[index])) continue;
    const std::size_t size_bytes = checks_[index].size_bytes;
    const bool is_known = !parameters.empty() && !parameters[index].type->name.empty();
    return fmt::format("{} is {}, but the kernel takes {}.", describe_argument(index),
                       describe_argument_type(types[index]),
                       is_known ? describe_type(*parameters[index].type, size_bytes) : pluralize(size_bytes, "byte"));
  }
  return "";
}

std::size_t Signature::count_exact_matches(std::span<const ArgumentType> types) const {
  std::size_t count = 0;
  for (std::size_t index = 0; index < std::min(types.size(), mangled_.size()); ++index) {
    if (is_exact_match(*mangled_[index].type, types[index])) ++count;
  }
  return count;
}

std::optional<std::string> Signature::find_difference(const Signature& next) const {
  if (size() != next.size()) return fmt::format("the parameter count changed from {} to {}", size(), next.size());
  if (!get_parameters().empty() && !next.get_parameters().empty()) {
    if (auto difference = find_layout_difference(get_parameters(), next.get_parameters())) return difference;
  }
  const bool are_mangled = !mangled_.empty() && !next.mangled_.empty();
  for (std::size_t index = 0; index < size(); ++index) {
    if (checks_[index].size_bytes != next.checks_[index].size_bytes) {
      return fmt::format("the size of parameter {} changed from {} to {} bytes", index + 1, checks_[index].size_bytes,
                         next.checks_[index].size_bytes);
    }
    if (are_mangled && (is_opaque(mangled_[index]) != is_opaque(next.mangled_[index]) ||
                        mangled_[index].type->kind != next.mangled_[index].type->kind)) {
      return fmt::format("the type of parameter {} changed from {} to {}", index + 1,
                         escape_string(mangled_[index].type->name), escape_string(next.mangled_[index].type->name));
    }
  }
  return std::nullopt;
}

}  // namespace cumod::detail
