#include "image/lookup.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

std::string_view get_kind_noun(SymbolKind kind) {
  if (kind == SymbolKind::reference) return "texture or surface reference";
  return kind == SymbolKind::kernel ? "kernel" : "global";
}

std::string_view describe_reference(const ReferenceInfo& reference) {
  return reference.kind == ReferenceKind::texture ? "a texture reference. Use bind_texture()"
                                                  : "a surface reference. Use bind_surface()";
}

std::string_view get_space_keyword(Space space) {
  switch (space) {
    case Space::constant: return "__constant__";
    case Space::managed: return "__managed__";
    case Space::device: break;
  }
  return "__device__";
}

[[noreturn]] void throw_ambiguous_name(const CodeState& code, SymbolKind kind, std::string_view name,
                                       const std::vector<std::size_t>& matches) {
  const NameIndex& index = code.get_name_index(kind);
  std::unordered_map<std::string, int> signature_counts;
  for (const std::size_t match : matches) ++signature_counts[index.get_source_names()[match].signature()];
  std::vector<std::string> candidates;
  for (const std::size_t match : matches) {
    const std::string signature = index.get_source_names()[match].signature();
    candidates.push_back(
        quote_string(signature_counts[signature] == 1 ? std::string_view(signature) : index.get_symbols()[match]));
  }
  throw_error(ErrorCode::ambiguous_name, "{} matches {} in {}: {}. Use one of these names.", quote_string(name),
              pluralize(matches.size(), get_kind_noun(kind)), code.get_name(), join_list(candidates));
}

/// Returns what `name` is in `code` and the fix, if it is a symbol of another kind than `expected`.
std::optional<std::string> describe_other_kind(const CodeState& code, SymbolKind expected, std::string_view name) {
  if (expected != SymbolKind::kernel && !code.get_name_index(SymbolKind::kernel).find(name).empty())
    return "a kernel. Use kernel()";
  if (expected != SymbolKind::global) {
    if (const auto found = code.get_name_index(SymbolKind::global).find(name); !found.empty()) {
      return fmt::format("a {} variable. Use global()",
                         get_space_keyword(code.get_description().globals[found[0]].space));
    }
  }
  if (expected != SymbolKind::reference) {
    if (const auto found = code.get_name_index(SymbolKind::reference).find(name); !found.empty())
      return std::string(describe_reference(code.get_description().references[found[0]]));
  }
  if (!code.get_name_index(SymbolKind::function).find(name).empty()) {
    return "a __device__ function. Only __global__ functions can be launched";
  }
  const auto is_named = [&](const SourceName& shared) {
    return shared.name == name || get_unqualified_name(shared.name) == name;
  };
  if (std::ranges::any_of(code.get_name_index(SymbolKind::shared_variable).get_source_names(), is_named)) {
    return "a __shared__ variable. It exists only while a block runs, so the host cannot access it";
  }
  return std::nullopt;
}

std::string format_suggestion(const std::vector<SourceName>& source_names, SymbolKind kind, std::string_view name) {
  const std::string_view unqualified_name = get_unqualified_name(strip_parameters(name));
  std::vector<std::string> names;
  std::vector<std::string> unqualified_names;
  std::vector<std::string> unqualified_matches;
  for (const SourceName& source : source_names) {
    names.push_back(source.name);
    if (unqualified_names.emplace_back(get_unqualified_name(source.name)) == unqualified_name) {
      unqualified_matches.push_back(quote_string(name.ends_with(')') ? source.signature() : source.name));
    }
  }
  if (unqualified_matches.size() > 1) return fmt::format("Did you mean one of {}?", join_list(unqualified_matches));
  if (unqualified_matches.size() == 1) return fmt::format("Did you mean {}?", unqualified_matches[0]);
  auto closest = find_closest_match(name, names);
  if (!closest) closest = find_closest_match(unqualified_name, unqualified_names);
  if (closest) return fmt::format("Did you mean {}?", quote_string(names[*closest]));

  std::ranges::transform(names, names.begin(), quote_string);
  const std::string list = names.empty() ? "none" : join_list(names);
  if (kind == SymbolKind::reference) return fmt::format("It has {}.", list);
  return fmt::format("It has {}. {}", list,
                     kind == SymbolKind::kernel
                         ? "An inlined __device__ function or a template that was never instantiated has no symbol."
                         : "A __shared__ variable has no symbol, and the host cannot access it.");
}

}  // namespace

std::size_t look_up_symbol(const CodeState& code, SymbolKind kind, std::string_view name,
                           std::span<const CodePointer> sibling_code_objects) {
  const std::vector<std::size_t> matches = code.get_name_index(kind).find(name);
  if (matches.size() == 1) return matches[0];
  if (!matches.empty()) throw_ambiguous_name(code, kind, name, matches);

  auto other_kind = describe_other_kind(code, kind, name);
  for (const CodePointer& sibling : sibling_code_objects) {
    if (!other_kind && (sibling->get_kind() == CodeKind::ptx || sibling_code_objects.size() == 1))
      other_kind = describe_other_kind(*sibling, kind, name);
  }
  if (other_kind)
    throw_error(ErrorCode::wrong_kind, "{} in {} is not a {} but {}.", quote_string(name), code.get_name(),
                get_kind_noun(kind), *other_kind);
  throw_error(ErrorCode::not_found, "{} has no {} {}. {}", code.get_name(), get_kind_noun(kind), quote_string(name),
              format_suggestion(code.get_name_index(kind).get_source_names(), kind, name));
}

std::size_t look_up_reference(const CodeState& code, std::string_view name, ReferenceKind kind) {
  const std::size_t index = look_up_symbol(code, SymbolKind::reference, name);
  if (const ReferenceInfo& reference = code.get_description().references[index]; reference.kind != kind)
    throw_error(ErrorCode::wrong_kind, "{} in {} is {}.", quote_string(name), code.get_name(),
                describe_reference(reference));
  return index;
}

std::string describe_references(std::span<const std::string> symbols) {
  std::vector<std::string> names;
  for (const std::string& symbol : symbols) names.push_back(quote_string(demangle(symbol).name));
  return fmt::format("the reference{} {}", names.size() == 1 ? "" : "s", join_list(names));
}

std::size_t find_defining_unit(std::span<const CodePointer> units, SymbolKind kind, std::string_view name,
                               std::string_view image_name) {
  if (units.size() == 1) return 0;
  std::vector<std::string> defining_unit_names;
  std::size_t defining_unit = 0;
  for (const bool by_symbol : {true, false}) {  // A match by symbol avoids demangling the whole library.
    for (std::size_t index = 0; index < units.size(); ++index) {
      const NameIndex& names = units[index]->get_name_index(kind);
      if (by_symbol ? !names.has_symbol(name) : names.find(name).empty()) continue;
      defining_unit_names.push_back(units[defining_unit = index]->get_name());
    }
    if (defining_unit_names.size() == 1) return defining_unit;
    if (defining_unit_names.empty()) continue;
    throw_error(ErrorCode::ambiguous_name,
                "The {} {} is defined in {}. Load one of these units: unit N is image.pieces()[N].",
                get_kind_noun(kind), quote_string(name), join_list(defining_unit_names));
  }
  throw_symbol_not_found(units, kind, name, image_name);
}

void throw_symbol_not_found(std::span<const CodePointer> units, SymbolKind kind, std::string_view name,
                            std::string_view image_name) {
  std::vector<SourceName> source_names;
  for (const CodePointer& unit : units) {
    if (describe_other_kind(*unit, kind, name)) look_up_symbol(*unit, kind, name);
    std::ranges::copy(unit->get_name_index(kind).get_source_names(), std::back_inserter(source_names));
  }
  throw_error(ErrorCode::not_found, "{} has no {} {}. {}", image_name, get_kind_noun(kind), quote_string(name),
              format_suggestion(source_names, kind, name));
}

}  // namespace cumod::detail
