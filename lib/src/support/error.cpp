#include "support/error.hpp"

namespace cumod::detail {

void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

void rethrow_with_prefix(std::string_view prefix, const Error& error) {
  throw Error(error.code(), fmt::format("{}{}", prefix, error.what()), error.driver_result());
}

}  // namespace cumod::detail
