#include "symbols/name_index.hpp"

namespace cumod::detail {

NameIndex::NameIndex(const Description& description, SymbolKind kind) : aliases_(description.aliases) {
  switch (kind) {
    case SymbolKind::kernel:
      for (const KernelInfo& kernel : description.kernels) symbols_.emplace_back(kernel.symbol);
      break;
    case SymbolKind::global:
      for (const GlobalInfo& global : description.globals) symbols_.emplace_back(global.symbol);
      break;
    case SymbolKind::reference:
      for (const ReferenceInfo& reference : description.references) symbols_.emplace_back(reference.symbol);
      break;
    case SymbolKind::function: symbols_.assign(description.functions.begin(), description.functions.end()); break;
    case SymbolKind::shared_variable:
      symbols_.assign(description.shared_variables.begin(), description.shared_variables.end());
      break;
  }
  by_symbol_.reserve(symbols_.size());
  for (std::size_t index = 0; index < symbols_.size(); ++index) by_symbol_.emplace(symbols_[index], index);
}

const NameIndex::DemangledNames& NameIndex::get_demangled_names() const {
  return demangled_.get([&] {
    DemangledNames result;
    for (std::size_t index = 0; index < symbols_.size(); ++index) {
      const std::string name = canonicalize_name(result.names.emplace_back(demangle(symbols_[index])).name);
      result.by_name[name].push_back(index);
      if (const auto base = strip_template_arguments(name); base != name) {
        result.by_template_name[std::string(base)].push_back(index);
      }
    }
    return result;
  });
}

std::vector<std::size_t> NameIndex::find(std::string_view name) const {
  if (const auto found = by_symbol_.find(name); found != by_symbol_.end()) return {found->second};
  const DemangledNames& index = get_demangled_names();
  const std::string key = canonicalize_name(name);
  for (const auto& [alias, symbol] : aliases_) {
    if (alias == key && has_symbol(symbol)) return {by_symbol_.at(symbol)};
  }
  for (const IndicesByName* indices : {&index.by_name, &index.by_template_name}) {
    if (const auto found = indices->find(key); found != indices->end()) return found->second;
  }
  const auto overloads = index.by_name.find(std::string(strip_parameters(key)));
  if (overloads == index.by_name.end()) return {};
  std::vector<std::size_t> matches = overloads->second;
  std::erase_if(matches, [&](std::size_t match) { return canonicalize_name(index.names[match].signature()) != key; });
  return matches;
}

}  // namespace cumod::detail
