#include "compile/digest.hpp"

#include <openssl/evp.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include "support/error.hpp"

namespace cumod::detail {
namespace {

void check_openssl_result(int result) {
  if (result != 1) throw_error(ErrorCode::unsupported, "OpenSSL cannot compute SHA-256.");
}

}  // namespace

Digest::Digest(std::initializer_list<std::string_view> parts) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  check_openssl_result(context_ ? EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) : 0);
  for (const std::string_view part : parts) add(part);
}

void Digest::add(std::string_view part) {
  const std::uint64_t size = part.size();
  check_openssl_result(EVP_DigestUpdate(context_.get(), &size, sizeof size));
  check_openssl_result(EVP_DigestUpdate(context_.get(), part.data(), part.size()));
}

std::string Digest::finish_hex() && {
  std::array<unsigned char, hex_length / 2> value{};
  check_openssl_result(EVP_DigestFinal_ex(context_.get(), value.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(value, ""));
}

}  // namespace cumod::detail
