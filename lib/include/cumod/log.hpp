#pragma once

#include <memory>

#include <cumod/export.hpp>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming): spdlog names it.
}

namespace cumod {

/// Returns the logger that all of cumod writes to. By default it prints to standard error at the level that
/// `CUMOD_LOG` names (trace, debug, info, warn, error, off), and only warnings without it.
CUMOD_EXPORT std::shared_ptr<spdlog::logger> logger();

/// Makes cumod write to `replacement`, or for null to the default logger. Thread-safe.
CUMOD_EXPORT void set_logger(std::shared_ptr<spdlog::logger> replacement);

}  // namespace cumod
