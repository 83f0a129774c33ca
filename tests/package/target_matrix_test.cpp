#include "support/test.hpp"

namespace {

const std::string nvcc_path = CUMOD_TOOLKIT_BIN "/nvcc";
const std::string matrix_directory = CUMOD_SOURCE "/tests/package/matrix";

/// Runs `command`, requires exit status 0, and returns the output.
std::string run_successfully(const std::vector<std::string>& command) {
  const test::ProcessResult result = test::run(command);
  REQUIRE_MESSAGE(result.status == 0, result.output);
  return result.output;
}

/// Returns the architectures from sm_75 that nvcc supports.
std::vector<int> list_toolkit_architectures() {
  std::istringstream names(run_successfully({nvcc_path, "--list-gpu-code"}));
  std::vector<int> architectures;
  for (std::string name; names >> name;) {
    if (const int sm = std::stoi(name.substr(std::size("sm_") - 1)); sm >= 75) architectures.push_back(sm);
  }
  return architectures;
}

/// Returns whether libcudadevrt.a has code for `sm`. The library for x86-64 omits sm_87 and sm_88.
bool has_device_runtime(int sm) {
  const std::vector<cumod::Code> codes = cumod::Image::open(CUMOD_TOOLKIT_LIB "/libcudadevrt.a").codes();
  return (sm != 87 && sm != 88) || std::ranges::count(codes, cumod::Target{sm}, &cumod::Code::target) != 0;
}

TEST_CASE("the default output of cumod_add_module passes cumod check for every target") {
  const test::TemporaryDirectory directory;
  run_successfully({CUMOD_CMAKE, "-S", matrix_directory, "-B", directory.path(),
                    fmt::format("-DCUMOD_SOURCE={}", CUMOD_SOURCE), "-DCUDAToolkit_NVCC_EXECUTABLE=" + nvcc_path});
  run_successfully({CUMOD_CMAKE, "--build", directory.path(), "--parallel", "4"});
  // PTX is linked for the exact target, so it needs launch wrappers that the linker accepts for that target.
  const test::Path parent_path = matrix_directory + "/parent.cu";
  run_successfully({nvcc_path, "-arch=sm_75", "-rdc=true", "-ptx", parent_path, "-o", directory / "parent.ptx"});

  struct ExpectedModule {
    std::string file;
    std::size_t kernel_count;
    bool is_parent;
  };
  const std::vector<ExpectedModule> modules{{"plain.fatbin", 2, false},
                                            {"several.fatbin", 3, false},
                                            {"parent.fatbin", 2, true},
                                            {"parent.ptx", 2, true},
                                            {"several_with_parent.fatbin", 3, true}};
  const std::vector<int> architectures = list_toolkit_architectures();
  REQUIRE(architectures.size() >= 6);
  for (const int sm : architectures) {
    for (const ExpectedModule& module : modules) {
      const test::Path path = directory / module.file;
      INFO(module.file, " for sm_", sm);
      const test::ProcessResult result = test::run({CUMOD_TOOL, "check", "--arch", std::to_string(sm), path});
      if (module.is_parent && !has_device_runtime(sm)) {
        CHECK(result.status == 1);
        CHECK_CONTAINS(result.output, module.file);
        CHECK_CONTAINS(result.output, fmt::format("(libcudadevrt) has no code for sm_{}", sm));
        continue;
      }
      CHECK(result.output ==
            fmt::format("ok       {} runs on sm_{}, with {} kernels.\n", path.native(), sm, module.kernel_count));
      const std::string cubin = test::compile_to_cubin_bytes(cumod::Image::open(path), {sm});
      CHECK((test::count_occurrences(cubin, "__cumod_R_LaunchDevice") > 0) == module.is_parent);
    }
  }
}

}  // namespace
