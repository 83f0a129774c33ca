#pragma once

#include "support/tools.hpp"

namespace test {

/// Returns whether `python3` has Triton and PyTorch, which tests/triton/reference.py needs.
inline bool has_triton_and_torch() {
  const char* script = "import importlib.util as u; assert u.find_spec('triton') and u.find_spec('torch')";
  return run({"/usr/bin/env", "python3", "-c", script}).status == 0;
}

/// Runs tests/triton/reference.py with `arguments`, and returns its output. Throws if it fails.
inline std::string run_triton_reference(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"/usr/bin/env", "python3", "-B", get_fixture_path("../triton/reference.py")});
  const ProcessResult result = run(arguments);
  if (result.status != 0) throw std::runtime_error("reference.py failed:\n" + result.output);
  return result.output;
}

}  // namespace test
