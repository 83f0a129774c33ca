#pragma once

#include <string_view>

#include <cumod/target.hpp>

namespace cumod::detail {

/// Throws `compile_failed` for the code called `name`. The message has `log`, and a hint for some common errors.
[[noreturn]] void throw_compile_error(std::string_view name, Target target, std::string_view log);

/// Returns whether `log` reports too much static shared memory. Linkers have no result code for that error.
bool reports_shared_memory_overflow(std::string_view log);

}  // namespace cumod::detail
