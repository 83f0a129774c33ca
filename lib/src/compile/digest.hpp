#pragma once

#include <array>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace cumod::detail {

/// SHA-256 over a list of parts. The length of each part is hashed too, so different lists give different input.
class Digest {
 public:
  static constexpr std::size_t hex_length = 64;

  Digest(std::initializer_list<std::string_view> parts);
  void add(std::string_view part);
  /// Returns the hash as `hex_length` hexadecimal digits.
  std::string finish_hex() &&;

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace cumod::detail
