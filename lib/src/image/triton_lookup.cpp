#include "image/triton_lookup.hpp"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <set>

#include "format/triton_signature.hpp"
#include "image/lookup.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/triton_argument_types.hpp"

namespace cumod::detail {
namespace {

using Selectors = std::map<std::string, std::string>;

/// Makes the C++ and the Python spelling of a value equal.
std::string normalize_selector_value(std::string_view value) {
  std::string text(value);
  std::erase_if(text, [](char character) { return character == ' ' || character == '"' || character == '\''; });
  return text == "true" ? "True" : text == "false" ? "False" : text;
}

/// Parses the selectors of "name<key=value, ...>".
Selectors parse_selectors(std::string_view name) {
  Selectors selectors;
  const std::size_t list_start = name.find('<');
  if (list_start == std::string_view::npos) return selectors;
  const auto items = split_bracketed_list(name.substr(list_start + 1));
  const auto add_selector = [&](std::string_view item) {
    const std::size_t separator = item.find('=');
    return separator != std::string_view::npos &&
           selectors.emplace(replace_all(item.substr(0, separator), " ", ""), item.substr(separator + 1)).second;
  };
  if (!items || !name.ends_with('>') || !std::ranges::all_of(*items, add_selector)) {
    throw_error(ErrorCode::invalid_argument,
                "{} is not a Triton kernel's name. Write each selector once, as in \"matmul<BLOCK=64, num_warps=8>\".",
                quote_string(name));
  }
  return selectors;
}

/// Returns what the caller has to select, because it affects the grid or was chosen by tuning.
Selectors get_configuration(const TritonKernel& kernel) {
  Selectors configuration = kernel.constants;
  configuration.insert(kernel.options.begin(), kernel.options.end());
  return configuration;
}

bool matches_selectors(const TritonKernel& kernel, const Selectors& selectors) {
  Selectors values = get_configuration(kernel);
  for (const TritonArgument& argument : kernel.arguments) values.emplace(argument.name, argument.format_type());
  return std::ranges::all_of(selectors, [&](const auto& selector) {
    const auto found = values.find(selector.first);
    return found != values.end() &&
           normalize_selector_value(found->second) == normalize_selector_value(selector.second);
  });
}

/// Returns the name that selects each distinct configuration of the variants `indices`.
std::vector<std::string> list_configuration_names(std::span<const CodePointer> units,
                                                  const std::vector<std::size_t>& indices) {
  std::set<std::string> names;
  for (const std::size_t index : indices) {
    const TritonKernel& kernel = *units[index]->get_triton();
    std::vector<std::string> items;
    for (const auto& [key, value] : get_configuration(kernel)) items.push_back(fmt::format("{}={}", key, value));
    names.insert(quote_string(fmt::format("{}<{}>", kernel.symbol, fmt::join(items, ", "))));
  }
  return {names.begin(), names.end()};
}

/// The variant with the highest rank is tried first.
std::pair<int, int> get_specialization_rank(const TritonKernel& kernel) {
  int rank = 0;
  for (const TritonArgument& argument : kernel.arguments) {
    if (argument.kind == TritonArgument::Kind::one || argument.kind == TritonArgument::Kind::none) rank += 3;
    if (argument.divisibility != 1) ++rank;
    if (argument.kind == TritonArgument::Kind::scalar && argument.is_integer() && argument.element->bit_count <= 32)
      ++rank;
  }
  return {rank, kernel.sm};
}

/// Variants that no argument tells apart differ in something that the file does not record, such as their source.
void check_distinguishable(std::span<const CodePointer> units, const std::vector<std::size_t>& indices,
                           std::string_view name) {
  std::map<std::pair<int, std::string>, std::size_t> first_indices;
  for (const std::size_t index : indices) {
    const TritonKernel& kernel = *units[index]->get_triton();
    const auto [first, is_new] = first_indices.emplace(std::pair(kernel.sm, kernel.format_arguments()), index);
    if (is_new) continue;
    throw_error(ErrorCode::ambiguous_name,
                "{} matches {} and {}, which have the same arguments and constants. Export only one of them.",
                quote_string(name), units[first->second]->get_name(), units[index]->get_name());
  }
}

}  // namespace

std::vector<std::size_t> look_up_triton_variants(std::span<const CodePointer> units, std::string_view name,
                                                 std::optional<std::span<const ArgumentType>> types,
                                                 std::string_view image_name) {
  const Selectors selectors = parse_selectors(name);
  const std::string_view symbol = name.substr(0, name.find('<'));
  std::vector<std::size_t> named;
  std::vector<std::size_t> selected;
  for (std::size_t index = 0; index < units.size(); ++index) {
    const TritonKernel& kernel = *units[index]->get_triton();
    if (kernel.symbol != symbol) continue;
    named.push_back(index);
    if (matches_selectors(kernel, selectors)) selected.push_back(index);
  }
  if (named.empty()) throw_symbol_not_found(units, SymbolKind::kernel, symbol, image_name);
  if (selected.empty()) {
    throw_error(ErrorCode::not_found, "{} has no variant {}. It has {}.{}", image_name, quote_string(name),
                join_list(list_configuration_names(units, named)),
                units.front()->get_triton()->is_exported
                    ? ""
                    : " Triton's cache does not record constexpr values; cumod_export.py does.");
  }
  if (types) {
    std::string mismatches;
    std::erase_if(selected, [&](std::size_t index) {
      const std::string mismatch = TritonArgumentTypes(*units[index]->get_triton()).describe_mismatch(*types);
      if (!mismatch.empty()) mismatches += fmt::format("\n  {}: {}", units[index]->get_name(), mismatch);
      return !mismatch.empty();
    });
    if (selected.empty()) {
      throw_error(ErrorCode::invalid_argument, "{} in {} has another signature than the requested one:{}",
                  quote_string(name), image_name, mismatches);
    }
  }
  if (const std::vector<std::string> names = list_configuration_names(units, selected); names.size() > 1) {
    throw_error(ErrorCode::ambiguous_name,
                "{} matches {} configurations in {}: {}. Use one of these names, or only the selectors that differ.",
                quote_string(name), names.size(), image_name, join_list(names));
  }
  check_distinguishable(units, selected, name);
  std::ranges::stable_sort(selected, std::greater(),
                           [&](std::size_t index) { return get_specialization_rank(*units[index]->get_triton()); });
  return selected;
}

}  // namespace cumod::detail
