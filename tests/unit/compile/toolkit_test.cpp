#include <clocale>
#include <iostream>

#include "api/access.hpp"
#include "compile/pipeline.hpp"
#include "compile/toolkit.hpp"
#include "unit/fixture.hpp"

namespace {

using cumod::Image;

/// A toolkit directory that has only the files that a test adds.
struct ToolkitFixture {
  test::TemporaryDirectory root;

  void add_ptxas() const {
    std::filesystem::create_directory(root / "bin");
    std::filesystem::create_symlink(CUMOD_TOOLKIT_BIN "/ptxas", root / "bin/ptxas");
  }

  /// Adds a library that replaces the functions defined in `c_source`, and otherwise is the installed "lib<stem>.so".
  /// `c_source` calls a replaced function through `ORIGINAL(name)`.
  void add_interposer(const std::string& stem, std::string_view c_source) const {
    const std::string original = fmt::format(CUMOD_TOOLKIT_LIB "/lib{}.so", stem);
    const test::Path source = root.write(
        "lib/interposer.c",
        fmt::format("#include <dlfcn.h>\n#define ORIGINAL(name) ((__typeof__(&name))dlsym(dlopen(\"{}\", RTLD_NOW), "
                    "#name))\n{}",
                    original, c_source));
    const std::string linker_flags = "-Wl,--no-as-needed,-rpath," CUMOD_TOOLKIT_LIB;
    const test::ProcessResult result = test::run(
        {"cc", "-shared", "-fPIC", source, linker_flags, original, "-o", root / fmt::format("lib/lib{}.so.12", stem)});
    REQUIRE_MESSAGE(result.status == 0, result.output);
  }

  std::string run_scenario(const std::string& name) const {
    return test::run_in_new_process(name, {"CUMOD_TOOLKIT=" + root.path().string(), "CUMOD_CACHE_MIB=0"}).output;
  }

  /// Selects this toolkit, with the installed libraries.
  test::ScopedEnvironmentVariable select_with_installed_nvrtc() const {
    std::filesystem::create_symlink(CUMOD_TOOLKIT_LIB, root / "lib");
    return {"CUMOD_TOOLKIT", root.path()};
  }
};

SCENARIO_BODY(link_counter_ptx) {
  test::print_error([] { cumod::link({Image::from_text(test::make_counter_ptx(1))}, {90}); });
}

TEST_CASE_FIXTURE(ToolkitFixture, "linking succeeds with an nvJitLink that has no -no-cache option") {
  add_interposer("nvJitLink", R"(#include <string.h>
    int nvJitLinkCreate(void** handle, unsigned count, const char** options) {
      for (unsigned index = 0; index < count; ++index) if (strcmp(options[index], "-no-cache") == 0) return 1;
      return ORIGINAL(nvJitLinkCreate)(handle, count, options);
    })");
  CHECK_CONTAINS(run_scenario("link_counter_ptx"), "no error");
}

SCENARIO_BODY(compile_source_and_compare_locale) {
  const locale_t expected = ::uselocale(nullptr);
  cumod::compile(Image::from_source("__global__ void k() {}"), {90});
  std::cout << (::uselocale(nullptr) == expected ? "same locale" : "different locale");
}

TEST_CASE_FIXTURE(ToolkitFixture, "the thread's locale is restored after NVRTC changes it") {
  add_ptxas();
  add_interposer("nvrtc", R"(#include <locale.h>
    int nvrtcCompileProgram(void* program, int count, const char** options) {
      uselocale(newlocale(LC_ALL_MASK, "C", 0));
      return ORIGINAL(nvrtcCompileProgram)(program, count, options);
    })");
  CHECK_CONTAINS(run_scenario("compile_source_and_compare_locale"), "same locale");
}

TEST_CASE_FIXTURE(ToolkitFixture, "an edited toolkit header is recompiled, and an unchanged one is not") {
  add_ptxas();
  root.write("include/cuda_fp16.h", "#include \"library/size.h\"");
  root.write("include/cccl/cuda/std/climits", "#include <library/size.h>");
  root.write("include/library/computed.h", "#define NAME <library/size.h>\n#include NAME");
  const test::Path header = root.write("include/library/size.h", "");
  const test::ScopedEnvironmentVariable toolkit = select_with_installed_nvrtc();
  for (const char* name : {"cuda_fp16.h", "limits.h", "library/computed.h"}) {
    const Image image = Image::from_source(fmt::format("#include <{}>\n__device__ char bytes[SIZE];", name));
    const test::CompileCounter counter(&cumod::CompileStatistics::nvrtc_count);
    for (const std::size_t size : {1U, 2U, 2U}) {
      test::write_file(header, fmt::format("#define SIZE {}", size));
      CHECK(cumod::compile(image, {90}).select({90}).global("bytes").size_bytes == size);
    }
    CHECK(counter.get_count() == 2);
  }
}

TEST_CASE_FIXTURE(ToolkitFixture, "without ptxas, a register limit goes to the driver and -Xptxas is rejected") {
  const test::ScopedEnvironmentVariable toolkit = select_with_installed_nvrtc();
  const auto compile_with = [](const char* option) {
    const Image image = Image::from_source("__global__ void k() {}", {.options = {option}});
    return compile_image(cumod::detail::Access::get_state(image), {{90}, "a GPU", 13000, {}},
                         cumod::detail::CompilePolicy::all_units);
  };
  CHECK(compile_with("--maxrregcount=32").options.max_registers == 32);
  CHECK_ERROR(compile_with("-Xptxas=-O1"), unsupported, "-O1", "no ptxas");
}

TEST_CASE("a cubin from a toolkit that is newer than the driver is not reused for that driver") {
  const Image image = Image::from_text(test::make_counter_ptx(1));
  const auto compile_for_driver = [&](int driver_version) {
    return compile_image(cumod::detail::Access::get_state(image), {{90}, "a GPU", driver_version, {}},
                         cumod::detail::CompilePolicy::all_units)
        .units.at(0)
        .output;
  };
  const auto cubin = cumod::detail::Access::get_pointer(cumod::compile(image, {90}).codes().at(0));
  CHECK(compile_for_driver(11080)->get_kind() == cumod::CodeKind::ptx);
  CHECK((compile_for_driver(99000) == cubin));
}

TEST_CASE_FIXTURE(ToolkitFixture, "the CUDA wheels of a Python environment are found") {
  const test::Path packages = root / "lib/python3.12/site-packages/nvidia";
  for (const char* name :
       {"cu13/lib/libmarker13.a", "nvjitlink/lib/libmarker12.a", "cuda_cccl/include/cuda/std/limits"})
    root.write(packages / name, "");
  root.write(packages / "cuda_runtime/include/cuda_fp16.h", "#include <size.h>");
  root.write(packages / "cuda_cccl/include/size.h", "#define SIZE 5");
  {
    const test::ScopedEnvironmentVariable environment("VIRTUAL_ENV", root.path());
    CHECK(cumod::detail::find_library("libmarker13.a") == packages / "cu13/lib/libmarker13.a");
    CHECK(cumod::detail::find_library("libmarker12.a") == packages / "nvjitlink/lib/libmarker12.a");
  }
  CHECK_FALSE(cumod::detail::find_library("libmarker13.a"));

  for (const char* name : {"cuda_nvcc", "cuda_nvrtc"}) std::filesystem::create_directory(packages / name);
  std::filesystem::create_symlink(CUMOD_TOOLKIT_BIN, packages / "cuda_nvcc/bin");
  std::filesystem::create_symlink(CUMOD_TOOLKIT_LIB, packages / "cuda_nvrtc/lib");
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", packages);
  const Image image = Image::from_source("#include <cuda_fp16.h>\n__device__ char bytes[SIZE];");
  CHECK(cumod::compile(image, {90}).select({90}).global("bytes").size_bytes == 5);
}

TEST_CASE_FIXTURE(ToolkitFixture, "the next toolkit's ptxas replaces one that does not support the target") {
  const char* script = "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'release 12.0, V12.0.2'\nexit 255\n";
  std::filesystem::permissions(root.write("bin/ptxas", script), std::filesystem::perms::owner_all);
  const test::ScopedEnvironmentVariable first("CUDA_HOME", root.path());
  const test::ScopedEnvironmentVariable no_cache("CUMOD_CACHE_MIB", "0");
  const test::CompileCounter counter(&cumod::CompileStatistics::ptxas_count);
  CHECK(cumod::compile(Image::from_text(test::make_counter_ptx(1)), {90}).kernels().size() == 1);
  CHECK(counter.get_count() == 2);
}

SCENARIO_BODY(load_relocatable_fatbin) {
  test::print_error([] { cumod::Context::primary(0).load(test::get_module_path("basics_rdc.fatbin")); });
  std::cout << fake_driver::count_calls("cuLinkComplete") << " by the driver";
}

TEST_CASE_FIXTURE(ToolkitFixture, "the driver repeats a link that fails in an older nvJitLink") {
  add_interposer("nvJitLink", R"(
    int nvJitLinkVersion(unsigned* major, unsigned* minor) { *major = 12; *minor = 0; return 0; }
    int nvJitLinkComplete(void* handle) { return 6; })");
  CHECK_CONTAINS(run_scenario("load_relocatable_fatbin"), "1 by the driver");
}

SCENARIO_BODY(load_ptx_that_the_driver_rejects) {
  const cumod::Context gpu = cumod::Context::primary(0);
  fake_driver::fail_next("cuModuleLoadDataEx", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  test::print_error([&] { gpu.load(Image::from_text(test::make_counter_ptx(1))).kernel("bump"); });
  std::cout << cumod::get_compile_statistics().link_count << " link";
}

TEST_CASE_FIXTURE(ToolkitFixture, "without ptxas, a newer nvJitLink compiles PTX whose version the driver rejects") {
  add_interposer("nvJitLink", fmt::format(R"(
    int nvJitLinkVersion(unsigned* major, unsigned* minor) {{ *major = {}; *minor = 99; return 0; }})",
                                          CUDA_VERSION / 1000));
  CHECK_CONTAINS(run_scenario("load_ptx_that_the_driver_rejects"), "no error\n1 link");
}

TEST_CASE("the error for an NVRTC that is too new names the driver or the target") {
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", CUMOD_TOOLKIT_BIN "/..");
  const Image image = Image::from_source("__global__ void k() {}");
  CHECK_ERROR(compile_image(cumod::detail::Access::get_state(image), {{90}, "a GPU", 11080, {}},
                            cumod::detail::CompilePolicy::all_units),
              unsupported, "too new for the driver", "CUMOD_TOOLKIT");
  CHECK_ERROR(cumod::compile(image, {35}), unsupported, "too new for sm_35");
}

}  // namespace
