#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "inspect.hpp"

namespace cumod::tool {
namespace {

// Arrays and objects are formatted as text. The destructor of such an nlohmann::json allocates, and so calls
// std::terminate when memory is exhausted.
std::string quote_json(const std::string& text) {
  unsigned char needs_escapes = 0;  // Without an early exit, the loop is vectorized.
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    needs_escapes |= static_cast<unsigned char>(code < ' ' || code > '~' || code == '"' || code == '\\');
  }
  if (needs_escapes == 0) return fmt::format(R"("{}")", text);
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

template <class Item, class Format>
std::string format_json_array(const std::vector<Item>& items, Format format_item) {
  std::string text = "[";
  for (const Item& item : items) text.append(&item == items.data() ? "" : ",").append(format_item(item));
  text += ']';
  return text;
}

std::string format_extent_json(const Dim3& extent) {
  return extent.given() ? fmt::format("[{},{},{}]", extent.x, extent.y, extent.z) : "null";
}

/// Returns the members for `variable`, each after a comma, or none for null.
std::string format_variable_members(const VariableInfo* variable, TypeList& types) {
  if (variable == nullptr) return "";
  return fmt::format(R"({},"type":{},"const":{})",
                     variable->name.empty() ? "" : R"(,"name":)" + quote_json(variable->name),
                     types.get_index(*variable->type), variable->is_const);
}

std::string format_parameters_json(const Code& code, const KernelInfo& kernel, TypeList& types) {
  const std::span variables = code.find_parameter_types(kernel);
  return format_json_array(kernel.parameters, [&](const ParameterInfo& parameter) {
    const VariableInfo* variable =
        variables.empty() ? nullptr : variables.data() + (&parameter - kernel.parameters.data());
    return fmt::format(R"({{"offset":{},"size":{}{}}})", parameter.offset, parameter.size,
                       format_variable_members(variable, types));
  });
}

std::string format_types_json(TypeList& types) {
  constexpr std::array kind_names{"opaque", "number", "enum", "pointer", "function", "array", "struct", "union"};
  const auto format_field = [&](const VariableInfo& field) {
    return fmt::format(R"({{"offset":{},"bit_offset":{},"bit_count":{}{}}})", field.offset_bytes, field.bit_offset,
                       field.bit_count, format_variable_members(&field, types));
  };
  std::vector<std::string> elements;
  types.for_each_type([&](const TypeInfo& type) {
    elements.push_back(fmt::format(R"({{"kind":"{}","name":{},"size":{},"element":{},"fields":{}}})",
                                   kind_names.at(static_cast<std::size_t>(type.kind)), quote_json(type.name),
                                   type.size_bytes,
                                   type.element != nullptr ? std::to_string(types.get_index(*type.element)) : "null",
                                   format_json_array(type.fields, format_field)));
  });
  return fmt::format("[{}]", fmt::join(elements, ","));
}

std::string format_size_json(std::optional<std::size_t> size_bytes) {
  return size_bytes ? std::to_string(*size_bytes) : "null";
}

std::string format_kernel_json(const Code& code, const KernelInfo* kernel, KernelNameCache& names, TypeList& types) {
  return fmt::format(R"({{{},"registers":{},"static_shared_bytes":{},"parameters":{},)"
                     R"("max_threads":{},"required_block":{},"required_cluster":{},"launches_children":{},)"
                     R"("local_bytes":{},"spill_store_bytes":{},"spill_load_bytes":{},"references":{}}})",
                     names.get_json_members(*kernel), kernel->registers, kernel->static_shared_bytes,
                     format_parameters_json(code, *kernel, types),
                     kernel->max_threads != 0 ? std::to_string(kernel->max_threads) : "null",
                     format_extent_json(kernel->required_block), format_extent_json(kernel->required_cluster),
                     kernel->launches_children, kernel->local_bytes, format_size_json(kernel->spill_store_bytes),
                     format_size_json(kernel->spill_load_bytes), format_json_array(kernel->references, quote_json));
}

std::string format_global_json(const Code& code, const GlobalInfo* global, TypeList& types) {
  return fmt::format(R"({{"name":{},"symbol":{},"space":"{}","size":{}{}}})", quote_json(global->name()),
                     quote_json(global->symbol), get_space_name(global->space), global->size_bytes,
                     format_variable_members(code.find_global_type(*global), types));
}

std::string format_reference_json(const ReferenceInfo* reference) {
  return fmt::format(R"({{"name":{},"symbol":{},"kind":"{}"}})", quote_json(reference->name()),
                     quote_json(reference->symbol), get_kind_name(reference->kind));
}

/// Returns the member for Triton's metadata after a comma, or none.
std::string format_triton_member(const std::optional<TritonInfo>& triton) {
  if (!triton) return "";
  const auto format_argument = [](const TritonArgumentInfo& argument) {
    return fmt::format(R"({{"name":{},"type":{},"divisibility":{}}})", quote_json(argument.name),
                       quote_json(argument.type), argument.divisibility);
  };
  std::vector<std::string> constants;
  for (const auto& [name, value] : triton->constants) constants.push_back(quote_json(name) + ":" + quote_json(value));
  return fmt::format(R"(,"triton":{{"version":{},"arguments":{},"constants":{{{}}},"shared_bytes":{},)"
                     R"("scratch_bytes":{},"cluster":{},"cooperative":{},"dependent":{}}})",
                     quote_json(triton->version), format_json_array(triton->arguments, format_argument),
                     fmt::join(constants, ","), triton->shared_bytes, triton->scratch_bytes,
                     format_extent_json(triton->cluster), triton->cooperative, triton->dependent);
}

}  // namespace

const std::string& KernelNameCache::get_json_members(const KernelInfo& kernel) {
  std::unique_lock lock(mutex_);
  if (const auto found = members_.find(kernel.symbol); found != members_.end()) return found->second;
  lock.unlock();
  const auto [name, signature] = kernel.get_name_and_signature();
  std::string members = fmt::format(R"("name":{},"symbol":{},"signature":{})", quote_json(name),
                                    quote_json(kernel.symbol), quote_json(signature));
  lock.lock();
  return members_.try_emplace(kernel.symbol, std::move(members)).first->second;
}

std::string format_json(const CodeEntry& entry, const Matches& matches, KernelNameCache& names) {
  const Code& code = entry.code;
  TypeList types;
  const std::string kernels = format_json_array(
      matches.kernels, [&](const KernelInfo* kernel) { return format_kernel_json(code, kernel, names, types); });
  const std::string globals = format_json_array(
      matches.globals, [&](const GlobalInfo* global) { return format_global_json(code, global, types); });
  return fmt::format(
      R"({{"kind":"{}","target":"{}","piece":{},"relocatable":{},"dynamic_parallelism":{},"kernels":{},"globals":{},)"
      R"("references":{},"types":{}{}}})",
      get_kind_name(code.kind()), code.target().name(), entry.unit_index, code.relocatable(),
      code.dynamic_parallelism(), kernels, globals, format_json_array(matches.references, format_reference_json),
      format_types_json(types), format_triton_member(code.triton()));
}

}  // namespace cumod::tool
