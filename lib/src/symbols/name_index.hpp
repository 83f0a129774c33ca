#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/description.hpp"
#include "support/lazy.hpp"
#include "symbols/source_name.hpp"

namespace cumod::detail {

enum class SymbolKind { kernel, global, function, shared_variable, reference };

/// Finds the symbols of one kind by symbol, signature or source name. Nothing is demangled until a name that is
/// not a symbol is looked up. The description must outlive the index.
class NameIndex {
 public:
  NameIndex(const Description& description, SymbolKind kind);

  /// Returns the indices, in the description's list, of all symbols that match `name` equally well.
  std::vector<std::size_t> find(std::string_view name) const;

  bool has_symbol(std::string_view symbol) const { return by_symbol_.contains(symbol); }
  const std::vector<std::string_view>& get_symbols() const { return symbols_; }
  const std::vector<SourceName>& get_source_names() const { return get_demangled_names().names; }

 private:
  using IndicesByName = std::unordered_map<std::string, std::vector<std::size_t>>;
  struct DemangledNames {
    std::vector<SourceName> names;
    IndicesByName by_name;
    IndicesByName by_template_name;  ///< The keys have no template arguments.
  };
  const DemangledNames& get_demangled_names() const;

  const Aliases& aliases_;
  std::vector<std::string_view> symbols_;
  std::unordered_map<std::string_view, std::size_t> by_symbol_;
  Lazy<DemangledNames> demangled_;
};

}  // namespace cumod::detail
