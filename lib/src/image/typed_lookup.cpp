#include "image/typed_lookup.hpp"

#include "image/lookup.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/type_check.hpp"

namespace cumod::detail {
namespace {

/// Returns the first entry for `info` in the member `entries` of a type table of `code`, or null.
template <class Entry, class Info>
const Entry* find_types(const CodeState& code, std::unordered_map<std::string, Entry> TypeTable::*entries,
                        const Info& info, TypeDetail min_detail) {
  for (const TypeDetail detail : {TypeDetail::full, TypeDetail::scalars}) {
    for (const auto& source : code.get_type_sources()) {
      const TypeTable* table = source->get_detail() == detail ? source->get_table() : nullptr;
      if (table == nullptr) continue;
      const auto found = (table->*entries).find(info.symbol);
      if (found != (table->*entries).end() && has_sizes_of(found->second, info)) return &found->second;
    }
    if (detail == min_detail) break;
  }
  return nullptr;
}

bool has_size(const VariableInfo& variable, std::size_t size_bytes) {
  return variable.type->size_bytes == size_bytes ||
         (variable.type->kind == TypeKind::opaque && variable.type->size_bytes == 0);
}

}  // namespace

bool has_sizes_of(std::span<const VariableInfo> parameters, const KernelInfo& kernel) {
  return std::ranges::equal(parameters, kernel.parameters, has_size, {}, &ParameterInfo::size);
}

bool has_sizes_of(const VariableInfo& variable, const GlobalInfo& global) {
  return has_size(variable, global.size_bytes);
}

std::span<const VariableInfo> find_parameter_types(const CodeState& code, const KernelInfo& kernel,
                                                   TypeDetail min_detail) {
  if (kernel.parameters.empty()) return {};
  if (is_mangled(kernel.symbol)) min_detail = TypeDetail::full;  // The name tells more than PTX.
  const auto* parameters = find_types(code, &TypeTable::kernels, kernel, min_detail);
  return parameters != nullptr ? *parameters : std::span<const VariableInfo>();
}

const VariableInfo* find_global_type(const CodeState& code, const GlobalInfo& global, TypeDetail min_detail) {
  return find_types(code, &TypeTable::globals, global, min_detail);
}

std::size_t look_up_kernel(const CodeState& code, std::string_view name,
                           std::optional<std::span<const ArgumentType>> types,
                           std::span<const CodePointer> sibling_code_objects) {
  if (!types) return look_up_symbol(code, SymbolKind::kernel, name, sibling_code_objects);
  const std::vector<KernelInfo>& kernels = code.get_description().kernels;
  std::vector<std::pair<std::size_t, std::size_t>> ranked;
  for (const std::size_t index : code.get_name_index(SymbolKind::kernel).find(name)) {
    const Signature signature = make_signature(code, kernels[index]);
    if (signature.describe_mismatch(*types).empty()) ranked.emplace_back(signature.count_exact_matches(*types), index);
  }
  std::ranges::sort(ranked, std::greater());
  if (ranked.size() == 1 || (ranked.size() > 1 && ranked[0].first > ranked[1].first)) return ranked[0].second;
  const KernelInfo& kernel = kernels[look_up_symbol(code, SymbolKind::kernel, name, sibling_code_objects)];
  throw_error(ErrorCode::invalid_argument, "{} in {} has another signature than the requested one: {}",
              escape_string(demangle(kernel.symbol).signature()), code.get_name(),
              make_signature(code, kernel).describe_mismatch(*types));
}

std::size_t look_up_global(const CodeState& code, std::string_view name, GlobalType type,
                           std::span<const CodePointer> sibling_code_objects) {
  const std::size_t index = look_up_symbol(code, SymbolKind::global, name, sibling_code_objects);
  const GlobalInfo& global = code.get_description().globals[index];
  if (type.open_ended ? global.size_bytes % type.size_bytes != 0 : global.size_bytes != type.size_bytes) {
    throw_error(ErrorCode::invalid_argument, "{} in {} has {}, but the requested type has {}{}.",
                escape_string(demangle(global.symbol).name), code.get_name(), pluralize(global.size_bytes, "byte"),
                type.open_ended ? "elements of " : "", pluralize(type.size_bytes, "byte"));
  }
  const VariableInfo* variable = type.element.scalar != ScalarType::untyped || type.element.is_pointer != 0
                                     ? find_global_type(code, global)
                                     : nullptr;
  if (variable != nullptr && !accepts_global_element(*variable->type, type.element)) {
    throw_error(ErrorCode::invalid_argument,
                "{} in {} is {}, but the requested {} is {}. Use global<std::byte[]> for its bytes.",
                escape_string(demangle(global.symbol).name), code.get_name(),
                describe_type(*variable->type, global.size_bytes),
                type.size_bytes == type.element.get_size_bytes() && !type.open_ended ? "type" : "element type",
                describe_type(type.element));
  }
  return index;
}

}  // namespace cumod::detail
