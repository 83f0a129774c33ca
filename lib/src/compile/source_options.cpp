#include "compile/source_options.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "compile/options.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

NvrtcOption split_option(const std::string& text) {
  const std::size_t start = std::min(text.find_first_not_of("- "), text.size());
  const bool has_one_letter_name = text.starts_with("-D") || text.starts_with("-U") || text.starts_with("-I");
  const std::size_t end = has_one_letter_name ? start + 1 : std::min(text.find_first_of("= ", start), text.size());
  return {text.substr(start, end - start), text.substr(std::min(text.find_first_not_of("= ", end), text.size())), text};
}

bool is_ptxas_option_list(const NvrtcOption& option) { return option.has_name({"Xptxas", "ptxas-options"}); }

[[noreturn]] void throw_invalid_option(const NvrtcOption& option, std::string_view reason) {
  throw_error(ErrorCode::invalid_argument, "SourceOptions::options contains {}, but {}.", quote_string(option.text),
              reason);
}

int parse_register_limit(const NvrtcOption& option) {
  const std::string& text = option.value;
  int limit = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), limit);
  if (error != std::errc() || end != text.data() + text.size() || limit < 0 || limit > max_register_count)
    throw_invalid_option(option, fmt::format("the limit must be between 1 and {}, or 0 for none", max_register_count));
  return limit;
}

void append_ptxas_flags(const NvrtcOption& option, std::vector<std::string>& flags) {
  std::istringstream list(replace_all(option.value, ",", " "));
  for (std::string flag; list >> flag;) {
    if (flag.starts_with('-') &&
        split_option(flag).has_name({"o", "output-file", "arch", "gpu-name", "optf", "options-file"})) {
      throw_invalid_option(option, "cumod sets the files and the target of ptxas");
    }
    flags.push_back(flag);
  }
}

}  // namespace

bool NvrtcOption::has_name(std::initializer_list<std::string_view> names) const {
  return std::ranges::find(names, name) != names.end();
}

std::vector<NvrtcOption> parse_nvrtc_options(const SourceOptions& options) {
  std::vector<NvrtcOption> result;
  for (const std::string& text : options.options) {
    const bool is_value = !result.empty() && result.back().value.empty() &&
                          (!text.starts_with('-') || is_ptxas_option_list(result.back()));
    if (is_value) {
      result.back().value = text;
      result.back().text.append(" ").append(text);
    } else {
      result.push_back(split_option(text));
    }
  }
  return result;
}

AssemblerOptions get_assembler_options(const SourceOptions& source_options, const CompileOptions& compile_options) {
  AssemblerOptions result{compile_options};
  std::vector<std::string>& flags = result.ptxas_flags;
  bool is_debug = false;
  bool is_optimized_debug = false;
  for (const NvrtcOption& option : parse_nvrtc_options(source_options)) {
    if (option.has_name({"dlto", "dlink-time-opt", "gen-opt-lto", "optix-ir", "fdevice-syntax-only"})) {
      throw_invalid_option(option, "cumod compiles source to PTX, which NVRTC does not generate with that option");
    } else if (option.has_name({"maxrregcount"})) {
      const int limit = parse_register_limit(option);
      int& max_registers = result.common.max_registers;
      if (limit != 0 && (max_registers == 0 || limit < max_registers)) max_registers = limit;
    } else if (option.has_name({"lineinfo", "generate-line-info"})) {
      result.common.line_info = true;
    } else if (is_ptxas_option_list(option)) {
      append_ptxas_flags(option, flags);
      result.requires_ptxas = true;
    } else if (option.has_name({"Ofc", "Ofast-compile", "device-stack-protector"})) {
      const std::string name = option.name == "Ofc" ? "Ofast-compile" : option.name;
      flags.push_back(fmt::format("--{}={}", name, option.value.empty() ? "true" : option.value));
      result.requires_ptxas = true;
    } else if (option.has_name({"fmad", "split-compile"})) {
      flags.push_back(fmt::format("-{}={}", option.name, option.value));
    }
    is_debug |= option.has_name({"G", "device-debug"});
    is_optimized_debug |= option.has_name({"dopt"});
  }
  if (is_debug && is_optimized_debug) {
    result.common.line_info = true;
  } else if (is_debug) {
    flags.insert(flags.end(), {"-g", "--dont-merge-basicblocks", "--return-at-end"});
  }
  return result;
}

}  // namespace cumod::detail
