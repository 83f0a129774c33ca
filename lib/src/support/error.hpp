#pragma once

#include <spdlog/fmt/fmt.h>

#include <cumod/error.hpp>

namespace cumod::detail {

[[noreturn, gnu::cold]] void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

/// Throws an Error. The message is built out of line, so a check costs its caller one branch.
template <class... Arguments>
[[noreturn]] void throw_error(ErrorCode code, fmt::format_string<const Arguments&...> format,
                              const Arguments&... arguments) {
  throw_formatted(code, format, fmt::make_format_args(arguments...));
}

/// Throws `error` again with `prefix` before its message.
[[noreturn]] void rethrow_with_prefix(std::string_view prefix, const Error& error);

/// Calls `action`, and converts `std::bad_alloc` to an `out_of_memory` error that names `subject`.
template <class Action>
decltype(auto) convert_bad_alloc(std::string_view subject, Action action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw_error(ErrorCode::out_of_memory, "Out of host memory while processing {}.", subject);
  }
}

}  // namespace cumod::detail
