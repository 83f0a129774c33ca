#include "symbols/source_name.hpp"

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <utility>

#include "support/text.hpp"
#include "symbols/demangler.hpp"

namespace cumod::detail {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool is_identifier_character(char character) {
  return is_digit(character) || character == '_' || (character >= 'a' && character <= 'z') ||
         (character >= 'A' && character <= 'Z');
}

/// Removes the decoration that nvcc adds to the symbol of a static, a cloned function or a shared array.
std::string_view strip_nvcc_decoration(std::string_view symbol) {
  constexpr std::string_view static_prefix = "__nv_static_";  // Then <length>_, an id of that length, and _.
  constexpr std::string_view shared_prefix = "$__";           // Then the symbol, __ and a number.
  if (symbol.starts_with(shared_prefix)) {
    symbol.remove_prefix(shared_prefix.size());
    symbol = symbol.substr(0, symbol.rfind("__"));
  } else if (symbol.starts_with('$') && symbol.rfind('$') > 0) {  // $kernel$function
    symbol.remove_prefix(symbol.rfind('$') + 1);
  }
  if (symbol.starts_with(static_prefix)) {
    std::size_t length = 0;
    const char* end = symbol.data() + symbol.size();
    const char* id = std::from_chars(symbol.data() + static_prefix.size(), end, length).ptr;
    const auto remaining_length = static_cast<std::size_t>(end - id);
    if (length > 0 && length < remaining_length && length + 2 < remaining_length) symbol = {id + length + 2, end};
  }
  return symbol;
}

/// Removes each "[abi:tag]", which is not part of the name in the source.
std::string strip_abi_tags(std::string_view text) {
  std::string result;
  while (true) {
    const std::size_t start = text.find("[abi:");
    const std::size_t end = text.find(']', start);
    if (end == std::string_view::npos) return result.append(text);
    result += text.substr(0, start);
    text.remove_prefix(end + 1);
  }
}

/// Removes ABI tags too.
std::string strip_internal_scopes(std::string_view text) {
  std::string result = replace_all(strip_abi_tags(text), "(anonymous namespace)::", "");
  constexpr std::string_view marker = "_INTERNAL_";
  for (auto start = result.find(marker); start != std::string_view::npos; start = result.find(marker, start)) {
    std::size_t end = start;
    while (end < result.size() && is_identifier_character(result[end])) ++end;
    if ((start == 0 || !is_identifier_character(result[start - 1])) && result.compare(end, 2, "::") == 0) {
      result.erase(start, end + 2 - start);
    } else {
      start = end;
    }
  }
  return result;
}

/// Returns the indices of `expected` outside all brackets. Inside parentheses, < and > may be operators and do not
/// count.
std::vector<std::size_t> find_outermost(std::string_view text, char expected) {
  std::vector<std::size_t> indices;
  int bracket_depth = 0;
  int angle_depth = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    if (character == expected && bracket_depth == 0 && angle_depth == 0) indices.push_back(index);
    if (character == '(' || character == '[' || character == '{') ++bracket_depth;
    if (character == ')' || character == ']' || character == '}') --bracket_depth;
    if (bracket_depth == 0 && character == '<') ++angle_depth;
    if (bracket_depth == 0 && character == '>' && angle_depth > 0) --angle_depth;
  }
  return indices;
}

std::string_view strip_last_group(std::string_view text, char opening, char closing) {
  if (!text.ends_with(closing)) return text;
  const auto starts = find_outermost(text, opening);
  return starts.empty() ? text : text.substr(0, starts.back());
}

std::vector<std::string> split_parameters(std::string_view list) {
  std::vector<std::string> types;
  std::vector<std::size_t> ends = find_outermost(list, ',');
  ends.push_back(list.size());
  std::size_t start = 0;
  for (const std::size_t end : ends) {
    const std::string_view type = list.substr(start, end - start);
    // An empty parameter pack leaves an empty item.
    if (const auto first = type.find_first_not_of(' '); first != std::string_view::npos)
      types.emplace_back(type.substr(first));
    start = end + 1;
  }
  return types;
}

std::string_view canonicalize_token(std::string_view token) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> aliases{{
      {"size_t", "unsigned long"},
      {"ptrdiff_t", "long"},
      {"int8_t", "signed char"},
      {"uint8_t", "unsigned char"},
      {"int16_t", "short"},
      {"uint16_t", "unsigned short"},
      {"int32_t", "int"},
      {"uint32_t", "unsigned"},
      {"int64_t", "long"},
      {"uint64_t", "unsigned long"},
      {"half", "__half"},
  }};
  if (is_digit(token.front())) return token.substr(0, token.find_last_not_of("uUlL") + 1);
  const auto* alias = std::ranges::find(aliases, token, [](const auto& entry) { return entry.first; });
  return alias != aliases.end() ? alias->second : token;
}

}  // namespace

std::string SourceName::signature() const {
  return parameters ? fmt::format("{}({})", name, fmt::join(*parameters, ", ")) : name;
}

std::vector<std::string> SourceName::take_parameter_types(std::size_t count) && {
  return parameters && parameters->size() == count ? std::move(*parameters) : std::vector<std::string>();
}

SourceName demangle(std::string_view symbol) {
  const std::string plain_symbol(strip_nvcc_decoration(symbol));
  std::optional<std::string> demangled = demangle_with_limit(plain_symbol);
  // A dollar sign is either part of an identifier or the start of the suffix of a cloned function.
  if (const auto suffix = plain_symbol.find('$'); !demangled && suffix != std::string::npos)
    demangled = demangle_with_limit(plain_symbol.substr(0, suffix));
  if (!demangled) return {plain_symbol, std::nullopt};

  const std::string text = strip_internal_scopes(*demangled);
  const std::string_view head = strip_parameters(text);
  if (head.size() == text.size()) return {text, std::nullopt};
  const auto spaces = find_outermost(head, ' ');  // A template starts with its return type.
  return {std::string(head.substr(spaces.empty() ? 0 : spaces.back() + 1)),
          split_parameters(std::string_view(text).substr(head.size() + 1, text.size() - head.size() - 2))};
}

std::string canonicalize_name(std::string_view name) {
  const std::string text = strip_internal_scopes(name);
  std::string result;
  bool pending_const = false;  // "const float*" becomes "float const*", as the demangler spells it.
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    while (end < text.size() && is_identifier_character(text[end])) ++end;
    if (end == start) {
      const char punctuation = text[end++];
      if (contains("*&,>)", {&punctuation, 1}) && std::exchange(pending_const, false)) result += " const";
      if (punctuation != ' ') result += punctuation;
      continue;
    }
    const std::string_view token = std::string_view(text).substr(start, end - start);
    const std::string_view canonical_form = canonicalize_token(token);
    if (token == "const") {
      pending_const = true;
    } else if (token != "int" || !result.ends_with("unsigned")) {
      if (token.ends_with("_t") && canonical_form != token && result.ends_with("std::"))
        result.resize(result.size() - 5);
      if (!result.empty() && is_identifier_character(result.back())) result += ' ';
      result += canonical_form;
    }
  }
  return result.starts_with("::") ? result.substr(2) : result;
}

std::string_view strip_parameters(std::string_view signature) { return strip_last_group(signature, '(', ')'); }

std::string_view strip_template_arguments(std::string_view name) { return strip_last_group(name, '<', '>'); }

std::string_view get_unqualified_name(std::string_view name) {
  name = strip_template_arguments(name);
  return name.substr(name.rfind(':') + 1);
}

}  // namespace cumod::detail
