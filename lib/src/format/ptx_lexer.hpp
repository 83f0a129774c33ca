#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace cumod::detail {

/// A superset of some words, which `PtxLexer::skip_other_words` tests by their first two characters.
class PtxWordFilter {
 public:
  PtxWordFilter() {
    for (const char character : {'{', '}', '"', '/'}) std::fill_n(&weights_[get_index(character, 0)], row_size, 2);
  }

  void add_word(std::string_view word) {
    const bool has_one_character = word.size() == 1;
    std::uint8_t* first = &weights_[get_index(word[0], has_one_character ? '\0' : word[1])];
    std::replace(first, first + (has_one_character ? row_size : 1), 0, 1);
  }

  /// Returns 2 for a brace, a string or a comment, 1 for the possible start of a word, and otherwise 0.
  int get_weight(char first, char second) const { return weights_[get_index(first, second)]; }

 private:
  static constexpr std::size_t row_size = 256;
  static std::size_t get_index(char first, char second) {
    return static_cast<unsigned char>(first) * row_size + static_cast<unsigned char>(second);
  }

  std::vector<std::uint8_t> weights_ = std::vector<std::uint8_t>(row_size * row_size);
};

inline std::optional<std::uint64_t> parse_ptx_integer(std::string_view token) {
  if (token.ends_with('U')) token.remove_suffix(1);
  int base = token.starts_with('0') ? 8 : 10;
  if (token.starts_with("0x") || token.starts_with("0X")) base = 16;
  if (token.starts_with("0b") || token.starts_with("0B")) base = 2;
  if (base == 16 || base == 2) token.remove_prefix(2);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value, base);
  return error == std::errc() && end == token.data() + token.size() ? std::optional(value) : std::nullopt;
}

/// Splits PTX into words, strings and single punctuation marks, and skips comments. A dot ends a directive but no other
/// word, so ".shared.b32" is two words and the instruction "ld.shared.b32" is one.
class PtxLexer {
 public:
  explicit PtxLexer(std::string_view text) : text_(text) {}

  /// Returns the next token, or an empty string at the end of the text.
  std::string_view next() {
    skip_whitespace();
    const std::size_t start = index_;
    if (start == text_.size()) return {};
    if (is_word_character(text_[index_++])) {
      const char delimiter = text_[start] == '.' ? '.' : ' ';
      while (index_ < text_.size() && is_word_character(text_[index_]) && text_[index_] != delimiter) ++index_;
    } else if (text_[start] == '"') {
      while (index_ < text_.size() && text_[index_] != '"') index_ += text_[index_] == '\\' ? 2U : 1U;
      index_ = std::min(index_ + 1, text_.size());
    }
    return text_.substr(start, index_ - start);
  }

  std::string_view peek() const { return PtxLexer(*this).next(); }

  /// Consumes the next token if it equals `token`, and returns whether it did.
  bool accept(std::string_view token) {
    PtxLexer ahead = *this;
    if (ahead.next() != token) return false;
    *this = ahead;
    return true;
  }

  /// Skips tokens up to the next brace, directive, string or comment, several times faster than `next`. Returns the
  /// skipped text.
  std::string_view skip_instructions() {
    std::size_t end = index_;
    for (; end < text_.size(); end = find_stop_candidate(end + 1)) {
      const char character = text_[end];
      if (character == '{' || character == '}' || character == '"' || character == '/') break;
      if (character == '.' && (end == index_ || !is_word_character(text_[end - 1]))) break;
    }
    const std::size_t start = std::exchange(index_, end);
    return text_.substr(start, end - start);
  }

  /// Skips tokens up to the next brace, string, comment or word that may be in `filter`.
  void skip_other_words(const PtxWordFilter& filter) {
    // A character stops the search if its weight is above 1 inside a word, or above 0 outside. This is one comparison,
    // where a branch on the ends of words could not be predicted.
    std::size_t end = index_;
    for (int in_word = 0; end + 1 < text_.size() && filter.get_weight(text_[end], text_[end + 1]) <= in_word; ++end) {
      in_word = static_cast<int>(is_word_character(text_[end]));
    }
    index_ = end;
  }

  void skip_line() { skip_past("\n"); }

  std::size_t get_line_number() const {
    return static_cast<std::size_t>(std::ranges::count(text_.substr(0, index_), '\n')) + 1;
  }

 private:
  static bool is_word_character(char character) {
    static constexpr auto table = [] {
      std::array<bool, 256> result{};
      for (const char word_character :
           std::string_view("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_$%.")) {
        result[static_cast<unsigned char>(word_character)] = true;
      }
      return result;
    }();
    return table[static_cast<unsigned char>(character)];
  }

  /// Returns an index from `start` on, such that no character before it stops `skip_instructions`. `start` is positive.
  std::size_t find_stop_candidate(std::size_t start) const {
    using Block [[gnu::vector_size(16)]] = unsigned char;
    for (; start + sizeof(Block) <= text_.size(); start += sizeof(Block)) {
      Block current;
      Block previous;
      std::memcpy(&current, &text_[start], sizeof current);
      std::memcpy(&previous, &text_[start - 1], sizeof previous);
      const auto follows_word = (previous - 'a' < 26) | (previous - '0' < 10);
      const auto matches = (current == '{') | (current == '}') | (current == '"') | (current == '/') |
                           ((current == '.') & ~follows_word);
      const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2>>(matches);
      if ((low | high) != 0)
        return start + static_cast<std::size_t>(low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(high)) / 8;
    }
    return start;
  }

  void skip_past(std::string_view end) {
    const std::size_t found = text_.find(end, index_);
    index_ = found == std::string_view::npos ? text_.size() : found + end.size();
  }

  void skip_whitespace() {
    while (index_ < text_.size()) {
      const char character = text_[index_];
      if (static_cast<unsigned char>(character) <= ' ') {
        ++index_;
      } else if (character == '/' && text_.substr(index_).starts_with("//")) {
        skip_line();
      } else if (character == '/' && text_.substr(index_).starts_with("/*")) {
        index_ += 2;
        skip_past("*/");
      } else {
        return;
      }
    }
  }

  std::string_view text_;
  std::size_t index_ = 0;
};

}  // namespace cumod::detail
