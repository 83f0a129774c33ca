#include "support/text.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <locale>
#include <numeric>

namespace cumod::detail {
namespace {

/// Returns the length in bytes of the printable UTF-8 character at the start of `text`, or 0 if there is none.
std::size_t get_printable_length(std::string_view text) {
  const auto& decoder = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* end = begin;
  std::mbstate_t state{};
  char32_t code_point = 0;
  char32_t* output_end = nullptr;
  decoder.in(state, begin, begin + text.size(), end, &code_point, &code_point + 1, output_end);
  // C0 and C1 controls, line separators, bidirectional overrides and isolates, and surrogates.
  constexpr std::array<std::pair<char32_t, char32_t>, 5> escaped_ranges{
      {{0, 0x1F}, {0x7F, 0x9F}, {0x2028, 0x202E}, {0x2066, 0x2069}, {0xD800, 0xDFFF}}};
  const bool is_escaped = std::ranges::any_of(
      escaped_ranges, [&](const auto& range) { return code_point >= range.first && code_point <= range.second; });
  return is_escaped ? 0 : static_cast<std::size_t>(end - begin);
}

std::string escape_except(std::string_view text, std::string_view allowed_characters) {
  if (std::ranges::all_of(text, [](char character) { return character >= ' ' && character <= '~'; }))
    return std::string(text);
  std::string result;
  while (!text.empty()) {
    const std::size_t length = contains(allowed_characters, text.substr(0, 1)) ? 1 : get_printable_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

/// Returns the case-insensitive Levenshtein distance.
std::size_t compute_edit_distance(std::string_view left, std::string_view right) {
  const auto to_lower = [](char character) { return std::tolower(static_cast<unsigned char>(character)); };
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t substitution_cost = diagonal + (to_lower(character) == to_lower(right[column - 1]) ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({substitution_cost, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string escape_string(std::string_view text) { return escape_except(text, ""); }

std::string escape_lines(std::string_view text) {
  constexpr std::string_view trailing{" \t\r\n\0", 5};
  return escape_except(text.substr(0, text.find_last_not_of(trailing) + 1), "\n\t");
}

std::string join_list(const std::vector<std::string>& items) {
  constexpr std::size_t max_item_count = 12;
  const std::size_t shown_count = std::min(items.size(), max_item_count);
  std::string result;
  for (std::size_t index = 0; index < shown_count; ++index) {
    if (index > 0) result += index + 1 == items.size() ? " and " : ", ";
    result += items[index];
  }
  return shown_count == items.size() ? result : fmt::format("{} and {} more", result, items.size() - shown_count);
}

std::string pluralize(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::optional<std::size_t> find_closest_match(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr std::size_t max_compared_length = 512;
  if (name.size() > max_compared_length) return std::nullopt;
  std::optional<std::size_t> best;
  std::size_t bound = std::min(name.size(), std::max<std::size_t>(3, name.size() / 3 + 1));
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    const std::size_t length = candidates[index].size();
    if (std::max(length, name.size()) - std::min(length, name.size()) >= bound) continue;
    if (const std::size_t edits = compute_edit_distance(name, candidates[index]); edits < bound) {
      bound = edits;
      best = index;
    }
  }
  return best;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

std::string quote_string(std::string_view text) { return fmt::format("\"{}\"", escape_string(text)); }

std::string to_lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char character) { return std::tolower(character); });
  return result;
}

std::string get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace cumod::detail
