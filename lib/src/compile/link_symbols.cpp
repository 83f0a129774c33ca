#include "compile/link_symbols.hpp"

#include <unordered_set>

#include "format/elf.hpp"
#include "format/ptx_lexer.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

using SymbolSet = std::unordered_set<std::string_view>;

/// For each function, the names that its code refers to.
using References = std::unordered_map<std::string_view, SymbolSet>;

void add_cubin_references(const CodeState& code, References& references) {
  constexpr std::string_view text_prefix = ".text.";
  const Elf elf(code.get_bytes().get_view());
  const std::vector<ElfSymbol> symbols = elf.read_symbols();
  for (const ElfRelocation& relocation : elf.read_relocations(symbols)) {
    if (const std::string_view section = relocation.section->name; section.starts_with(text_prefix))
      references[section.substr(text_prefix.size())].insert(relocation.symbol->name);
  }
}

void add_ptx_references(const CodeState& code, References& references) {
  PtxLexer lexer(as_text(code.get_bytes().get_view()));
  std::string_view function;
  int depth = 0;
  for (std::string_view token = lexer.next(); !token.empty(); token = lexer.next()) {
    if (token == "{") {
      ++depth;
    } else if (token == "}" || token == ";") {
      if (token == "}") --depth;
      if (depth == 0) function = {};
    } else if (depth > 0) {
      references[function].insert(token);
    } else if (code.get_name_index(SymbolKind::kernel).has_symbol(token) ||
               code.get_name_index(SymbolKind::function).has_symbol(token)) {
      function = token;
    }
  }
}

/// Returns the symbols that the kernels refer to, directly or through functions.
SymbolSet find_used_symbols(std::span<const CodePointer> codes) {
  References references;
  std::vector<std::string_view> pending;
  for (const CodePointer& code : codes) {
    code->get_kind() == CodeKind::cubin ? add_cubin_references(*code, references)
                                        : add_ptx_references(*code, references);
    std::ranges::copy(code->get_name_index(SymbolKind::kernel).get_symbols(), std::back_inserter(pending));
  }
  SymbolSet used;
  while (!pending.empty()) {
    const SymbolSet& symbols = references[pending.back()];
    pending.pop_back();
    std::ranges::copy_if(symbols, std::back_inserter(pending),
                         [&](std::string_view symbol) { return used.insert(symbol).second; });
  }
  return used;
}

/// Returns an empty set if one of `codes` is LTO-IR, which may define any symbol.
SymbolSet find_unresolved_imports(std::span<const CodePointer> codes) {
  SymbolSet unresolved;
  for (const CodePointer& code : codes) {
    if (code->get_kind() == CodeKind::lto_ir) return {};
    for (const std::string& symbol : code->get_description().imports) {
      if (!is_device_runtime_import(symbol)) unresolved.insert(symbol);
    }
  }
  if (unresolved.empty()) return unresolved;
  for (const CodePointer& code : codes) {
    for (const SymbolKind kind : {SymbolKind::kernel, SymbolKind::global, SymbolKind::function}) {
      for (const std::string_view symbol : code->get_name_index(kind).get_symbols()) unresolved.erase(symbol);
    }
  }
  return unresolved;
}

[[noreturn]] void throw_unresolved_imports(std::span<const CodePointer> codes, const SymbolSet& unresolved) {
  std::string message;
  for (const CodePointer& code : codes) {
    std::vector<std::string> missing;
    for (const std::string& symbol : code->get_description().imports) {
      if (unresolved.contains(symbol)) missing.push_back(escape_string(demangle(symbol).signature()));
    }
    if (!missing.empty())
      message += fmt::format("{} needs {}, which no input defines. ", code->get_name(), join_list(missing));
  }
  throw_error(ErrorCode::link_failed, "{}Pass the defining code, built with -rdc=true, to link() as well.", message);
}

}  // namespace

void check_defined_once(std::span<const CodePointer> codes) {
  std::unordered_map<std::string_view, const CodePointer*> definitions;
  for (const CodePointer& code : codes) {
    for (const std::string& symbol : code->get_description().exports) {
      const CodePointer* first = definitions.try_emplace(symbol, &code).first->second;
      if (first == &code || is_internal_symbol(symbol)) continue;
      throw_error(ErrorCode::link_failed,
                  "{} and {} both define {}. Remove one input, or make the definitions static or inline.",
                  (*first)->get_name(), code->get_name(), escape_string(demangle(symbol).signature()));
    }
  }
}

void check_used_imports(std::span<const CodePointer> codes) {
  const SymbolSet unresolved = find_unresolved_imports(codes);
  if (unresolved.empty()) return;
  const SymbolSet used = find_used_symbols(codes);
  // The toolkit or the driver may define a reserved name.
  const auto is_fatal = [&](std::string_view symbol) {
    return used.contains(symbol) && !symbol.starts_with("__") && !is_internal_symbol(symbol);
  };
  if (std::ranges::any_of(unresolved, is_fatal)) throw_unresolved_imports(codes, unresolved);
}

void check_all_imports(std::span<const CodePointer> codes) {
  if (const SymbolSet unresolved = find_unresolved_imports(codes); !unresolved.empty())
    throw_unresolved_imports(codes, unresolved);
}

}  // namespace cumod::detail
