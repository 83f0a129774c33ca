#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace cumod::tool {

/// Returns "1 byte" or "2 bytes", for example.
inline std::string pluralize(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Returns `text` with `width` spaces before each line except the first.
inline std::string indent_lines(std::string_view text, std::size_t width) {
  std::string result;
  for (const char character : text) {
    result += character;
    if (character == '\n') result.append(width, ' ');
  }
  return result;
}

}  // namespace cumod::tool
