#include "compile/type_embedding.hpp"

#include "compile/result_cache.hpp"
#include "format/type_section.hpp"
#include "image/typed_lookup.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Adds the full types of `code` to `table`, which then points into `code`.
void collect_types(const CodeState& code, TypeTable& table) {
  for (const KernelInfo& kernel : code.get_description().kernels) {
    const std::span parameters = find_parameter_types(code, kernel, TypeDetail::full);
    if (!parameters.empty()) table.kernels.try_emplace(kernel.symbol, parameters.begin(), parameters.end());
  }
  for (const GlobalInfo& global : code.get_description().globals) {
    const VariableInfo* variable = find_global_type(code, global, TypeDetail::full);
    if (variable != nullptr) table.globals.emplace(global.symbol, *variable);
  }
}

bool needs_types(const CodeState& code) {
  const Description& description = code.get_description();
  return !description.globals.empty() ||
         std::ranges::any_of(description.kernels, [](const KernelInfo& kernel) { return !kernel.parameters.empty(); });
}

/// Matches the symbols of a module with the `entries` of another compilation, in which a symbol with internal linkage
/// may have another identifier.
template <class Entry>
class SymbolMatcher {
 public:
  explicit SymbolMatcher(std::unordered_map<std::string, Entry>& entries) : entries_(entries) {
    for (const auto& [symbol, entry] : entries) by_signature_.emplace(demangle(symbol).signature(), &entry);
  }

  /// Adds an entry for each of `symbols` that has a match. Returns whether any has. Throws if the sizes differ.
  template <class Info>
  bool match(const std::vector<Info>& symbols, const std::string& image_name) {
    bool has_match = false;
    for (const Info& info : symbols) {
      const std::string signature = demangle(info.symbol).signature();
      if (by_signature_.count(signature) == 1) entries_.emplace(info.symbol, *by_signature_.find(signature)->second);
      const auto found = entries_.find(info.symbol);
      if (found == entries_.end()) continue;
      if (!has_sizes_of(found->second, info)) {
        throw_error(
            ErrorCode::invalid_argument,
            "Cannot add types to {}: the sizes of {} differ from those in the reference. Use the source and the "
            "options that the module was built with.",
            image_name, escape_string(signature));
      }
      has_match = true;
    }
    return has_match;
  }

 private:
  std::unordered_map<std::string, Entry>& entries_;
  std::unordered_multimap<std::string, const Entry*> by_signature_;
};

}  // namespace

CodePointer embed_types(const CodePointer& code) {
  const ByteSpan bytes = code->get_bytes().get_view();
  if (code->get_description().has_dwarf || !find_type_section(bytes).empty()) return code;
  TypeTable table;
  collect_types(*code, table);
  if (table.kernels.empty() && table.globals.empty()) return code;
  return get_or_compile(*code, "with types", [&] {
    return CodeState::from_bytes(code->get_name(), code->get_kind(), append_type_section(bytes, table),
                                 code->get_description().aliases);
  });
}

Bytes append_types(ByteSpan file, std::span<const CodePointer> codes, std::span<const CodePointer> references) {
  TypeTable table;
  for (const CodePointer& code : references) collect_types(*code, table);
  SymbolMatcher kernels(table.kernels);
  SymbolMatcher globals(table.globals);
  bool has_match = false;
  for (const CodePointer& code : codes) {
    has_match |= kernels.match(code->get_description().kernels, code->get_name());
    has_match |= globals.match(code->get_description().globals, code->get_name());
  }
  if (!has_match && std::ranges::any_of(codes, [](const CodePointer& code) { return needs_types(*code); })) {
    throw_error(ErrorCode::not_found,
                "Cannot add types to {}: no reference has types for its kernels or globals. Pass its CUDA source, or a "
                "build of that source with -G.",
                codes.front()->get_name());
  }
  return append_type_section(file, table);
}

}  // namespace cumod::detail
