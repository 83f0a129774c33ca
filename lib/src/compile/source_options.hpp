#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include <cumod/compile.hpp>

namespace cumod::detail {

/// One NVRTC option, which takes one or two elements of `SourceOptions::options`.
struct NvrtcOption {
  std::string name;  ///< Without leading dashes.
  std::string value;
  std::string text;  ///< The option as the user wrote it.

  bool has_name(std::initializer_list<std::string_view> names) const;
};

std::vector<NvrtcOption> parse_nvrtc_options(const SourceOptions& options);

/// The options for the stage that compiles PTX to machine code.
struct AssemblerOptions {
  CompileOptions common;  ///< The options that the driver's compiler and the linkers take too.
  std::vector<std::string> ptxas_flags{};
  bool requires_ptxas = false;  ///< False if the PTX alone has the essential effect of `ptxas_flags`.
};

/// Returns `compile_options` combined with the elements of `source_options.options` that apply after NVRTC. Of two
/// register limits, the lower applies. Throws `invalid_argument` for an option that cannot take effect.
AssemblerOptions get_assembler_options(const SourceOptions& source_options, const CompileOptions& compile_options);

}  // namespace cumod::detail
