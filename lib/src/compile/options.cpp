#include "compile/options.hpp"

#include "format/target.hpp"
#include "support/error.hpp"

namespace cumod::detail {

std::vector<BackendOption> get_backend_options(const CompileOptions& options) {
  std::vector<BackendOption> result;
  if (options.max_registers > 0) {
    result.push_back({fmt::format("-maxrregcount={}", options.max_registers), CU_JIT_MAX_REGISTERS,
                      static_cast<std::uintptr_t>(options.max_registers)});
  }
  if (options.line_info) result.push_back({"-lineinfo", CU_JIT_GENERATE_LINE_INFO, 1});
  return result;
}

std::string make_options_key(Target target, const CompileOptions& options) {
  std::string key = format_target(target);
  for (const BackendOption& option : get_backend_options(options)) key.append(" ").append(option.flag);
  return key;
}

CompileOptions merge_options(const CompileOptions& defaults, const CompileOptions& overrides) {
  return {overrides.max_registers != 0 ? overrides.max_registers : defaults.max_registers,
          defaults.line_info || overrides.line_info};
}

void validate_options(const CompileOptions& options) {
  if (options.max_registers < 0 || options.max_registers > max_register_count) {
    throw_error(ErrorCode::invalid_argument,
                "CompileOptions::max_registers is {}, but must be between 1 and {}, or 0 for no limit.",
                options.max_registers, max_register_count);
  }
}

}  // namespace cumod::detail
