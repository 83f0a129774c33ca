#include "support/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include <cumod/log.hpp>

#include "support/locked_singleton.hpp"
#include "support/text.hpp"

namespace cumod {
namespace {

std::shared_ptr<spdlog::logger> create_default_logger() {
  auto result = std::make_shared<spdlog::logger>("cumod", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  result->set_level(spdlog::level::warn);
  const std::string name = detail::to_lower_case(detail::get_environment_variable("CUMOD_LOG"));
  if (name.empty()) return result;
  const auto level = spdlog::level::from_str(name);
  if (level == spdlog::level::off && name != "off") {
    result->warn("CUMOD_LOG={} is not a level. Use trace, debug, info, warn, error or off.",
                 detail::escape_string(name));
  } else {
    result->set_level(level);
  }
  return result;
}

struct CurrentLogger {
  std::shared_ptr<spdlog::logger> logger;
};

}  // namespace

std::shared_ptr<spdlog::logger> logger() {
  const detail::LockedSingleton<CurrentLogger> current;
  if (!current->logger) current->logger = create_default_logger();
  return current->logger;
}

void set_logger(std::shared_ptr<spdlog::logger> replacement) {
  detail::LockedSingleton<CurrentLogger>()->logger.swap(replacement);
}

void detail::log_formatted(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept {
  static constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  const auto severity = levels[static_cast<std::size_t>(level)];
  try {
    const auto sink = logger();
    if (sink->should_log(severity)) sink->log(severity, fmt::vformat(format, arguments));
  } catch (...) {  // NOLINT(bugprone-empty-catch): destructors log, and a lost line must not end the program.
  }
}

}  // namespace cumod
