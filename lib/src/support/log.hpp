#pragma once

#include <spdlog/fmt/fmt.h>

namespace cumod::detail {

enum class LogLevel { debug, info, warn };

void log_formatted(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept;

template <class... Arguments>
void log(LogLevel level, fmt::format_string<const Arguments&...> format, const Arguments&... arguments) noexcept {
  log_formatted(level, format, fmt::make_format_args(arguments...));
}

}  // namespace cumod::detail
