#include "symbols/demangler.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <vector>

#include "format/parser_limits.hpp"

namespace cumod::detail {

namespace {

/// The maximum output size of one call of `__cxa_demangle`.
constexpr std::size_t max_work_bytes = 16 << 20;

std::optional<std::string> run_demangler(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return text ? std::optional<std::string>(text.get()) : std::nullopt;
}

/// Returns the offset of the sequence number of each substitution, such as "S1A_", in `symbol`.
std::vector<std::size_t> find_substitutions(std::string_view symbol) {
  constexpr std::size_t max_digits = 2;
  std::vector<std::size_t> starts;
  for (std::size_t start = symbol.find('S'); start != std::string_view::npos; start = symbol.find('S', start)) {
    const std::size_t digits =
        symbol.substr(++start, max_digits + 1).find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRTUVWXYZ");
    if (digits != 0 && digits <= max_digits && symbol[start + digits] == '_') starts.push_back(start);
  }
  return starts;
}

}  // namespace

// Each substitution can double the output, and `__cxa_demangle` cannot be interrupted. Each pass therefore expands a
// few more substitutions, and redirects the remaining ones to the short second component.
std::optional<std::string> demangle_with_limit(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return std::nullopt;
  const std::vector<std::size_t> substitutions = find_substitutions(symbol);
  std::size_t expanded_count = 0;
  for (std::size_t size = symbol.size(); size <= limits::demangled_bytes;) {
    const auto max_doubling_count = static_cast<std::size_t>(std::bit_width(max_work_bytes / size)) - 1;
    expanded_count = std::min(expanded_count + max_doubling_count, substitutions.size());
    std::string bounded_symbol = symbol;
    for (std::size_t index = expanded_count; index < substitutions.size(); ++index) {
      for (std::size_t digit = substitutions[index]; bounded_symbol[digit] != '_'; ++digit) bounded_symbol[digit] = '0';
    }
    std::optional<std::string> text = run_demangler(bounded_symbol);
    if (!text) break;
    size = std::max(size, text->size());
    if (expanded_count == substitutions.size() && size <= limits::demangled_bytes) return text;
  }
  return std::nullopt;
}

}  // namespace cumod::detail
