#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace cumod::detail {

/// Returns `text` with control characters and invalid UTF-8 written as \xNN, so that it is safe on a terminal.
std::string escape_string(std::string_view text);

/// Escapes a compiler's log like `escape_string`, but keeps newlines and tabs, and removes trailing whitespace.
std::string escape_lines(std::string_view text);

/// Returns "a, b and c". A long list ends in "and 12 more".
std::string join_list(const std::vector<std::string>& items);

/// Returns "1 byte" or "2 bytes" for the `noun` "byte".
std::string pluralize(std::size_t count, std::string_view noun);

/// Returns the index of the candidate with the smallest edit distance to `name`, if that distance is small.
std::optional<std::size_t> find_closest_match(std::string_view name, const std::vector<std::string>& candidates);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// Returns `escape_string(text)` in double quotes.
std::string quote_string(std::string_view text);

std::string to_lower_case(std::string_view text);

/// Returns the value of the environment variable `name`, or "" if it is not set.
std::string get_environment_variable(const char* name);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::span<const std::byte> as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace cumod::detail
