#pragma once

#include <string>
#include <vector>

#include "support/bytes.hpp"

namespace cumod::detail {

/// The paths under which a tool finds its input and writes its output. Nothing touches the disk.
inline constexpr const char* tool_input_path = "/proc/self/fd/0";
inline constexpr const char* tool_output_path = "/proc/self/fd/3";

struct ToolResult {
  int status = 0;   ///< The exit status; -1 after a signal, and 0 if the application reaped the child.
  std::string log;  ///< Standard output and standard error.
  Bytes output;
};

/// Runs `command`, whose first element is a path, without a shell and waits for it. Throws `io` if it cannot start.
ToolResult run_tool(const std::vector<std::string>& command, ByteSpan input = {});

}  // namespace cumod::detail
