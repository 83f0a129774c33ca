#include "format/toolkit_constants.hpp"

#include <algorithm>
#include <charconv>

namespace cumod::detail {
namespace {

/// Removes a decimal length and that many characters from the start of `text`, and returns the characters.
std::string_view consume_length_prefixed(std::string_view& text) {
  std::size_t length = 0;
  const char* digits_end = std::from_chars(text.data(), text.data() + text.size(), length).ptr;
  text.remove_prefix(static_cast<std::size_t>(digits_end - text.data()));
  const std::string_view result = text.substr(0, length);
  text.remove_prefix(result.size());
  return result;
}

}  // namespace

bool is_toolkit_constant(std::string_view symbol) {
  constexpr std::string_view static_prefix = "__nv_static_";  // Then <length>_, an id of that length, and _.
  constexpr std::string_view nested_name_prefix = "_ZN";
  if (symbol.starts_with(static_prefix)) {
    symbol.remove_prefix(static_prefix.size());
    consume_length_prefixed(symbol);
    symbol.remove_prefix(std::min<std::size_t>(symbol.size(), 2));
  }
  if (!symbol.starts_with(nested_name_prefix)) return false;
  symbol.remove_prefix(nested_name_prefix.size());
  std::string_view scope = consume_length_prefixed(symbol);
  if (scope.starts_with("_INTERNAL_")) scope = consume_length_prefixed(symbol);
  if (scope != "cuda") return scope == "cooperative_groups" || scope == "cub" || scope == "thrust";
  // Applications have namespaces named cuda too. libcu++ uses cuda::std and inline namespaces such as cuda::__4.
  scope = consume_length_prefixed(symbol);
  return scope == "std" || scope.starts_with("__");
}

}  // namespace cumod::detail
