// Machines that lack something.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <iostream>

#include "support/text.hpp"
#include "unit/fixture.hpp"

namespace {

using cumod::Context;
using cumod::Image;

SCENARIO_BODY(start) {
  std::cout << Context::device_count() << " GPUs, " << Image::open(test::get_module_path("unit_a.o")).kernels().size()
            << " kernel\n";
  test::print_error([] { Context::primary(0).load(test::get_module_path("basics.fatbin")).kernel("add")({}, 1); });
  test::print_error([] { Context::partition(0, 2); });
}

std::string start_with(const std::vector<std::string>& variables) {
  const test::ProcessResult outcome = test::run_in_new_process("start", variables);
  CHECK(outcome.status == 0);
  return outcome.output;
}

TEST_CASE("without a usable driver images are still read, and a context gets the cause") {
  CHECK_CONTAINS(start_with({"FAKE_DRIVER_VERSION=stub"}),
                 "0 GPUs, 1 kernel\nThe libcuda.so.1 that was found is the toolkit's stub");
  CHECK_CONTAINS(start_with({"FAKE_DRIVER_VERSION=11080"}), "supports CUDA 11.8, but cumod needs 12.4");
  CHECK_CONTAINS(start_with({"FAKE_DRIVER_INIT=100", "CUDA_VISIBLE_DEVICES=7"}),
                 "sees no GPU. CUDA_VISIBLE_DEVICES is \"7\"");
  CHECK_CONTAINS(start_with({"FAKE_DRIVER_INIT=803"}), "restart the machine");
}

TEST_CASE("a program starts with the toolkit's stub or a broken driver, and says what is wrong") {
  const test::TemporaryDirectory directory;
  const auto check_file = [&] {
    return test::run({CUMOD_TOOL, "check", test::get_module_path("basics.fatbin")},
                     {"LD_LIBRARY_PATH=" + directory.path().string()})
        .output;
  };
  directory.write("libcuda.so.1", "");
  CHECK_CONTAINS(check_file(), "The NVIDIA driver is not installed");
  directory.write("libcuda.so.1", test::read_file(CUMOD_DRIVER_STUB));
  CHECK_CONTAINS(check_file(), "take the stubs directory out of LD_LIBRARY_PATH");
}

TEST_CASE("a driver older than an entry point does all the rest") {
  CHECK_CONTAINS(start_with({"FAKE_DRIVER_VERSION=12020"}),
                 "no error\ncuDeviceGetDevResource needs a driver for CUDA 12.4, but this one supports CUDA 12.2");
}

SCENARIO_BODY(old_driver) {
  Context::primary(0).load(Image::from_text(test::make_counter_ptx(1)));
  std::cout << fake_driver::count_calls("cuModuleLoadDataEx") << " by the driver\n";
}

TEST_CASE("a toolkit newer than the driver leaves PTX to the driver" * doctest::skip(CUDA_VERSION < 13000)) {
  const test::ProcessResult outcome =
      test::run_in_new_process("old_driver", {"FAKE_DRIVER_VERSION=12040", "CUMOD_LOG=info"});
  CHECK_CONTAINS(outcome.output, "is newer than the driver");
  CHECK_CONTAINS(outcome.output, "1 by the driver");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "code newer than the driver gets the driver's version and the fix") {
  const std::string supported = fmt::format("supports CUDA {}.{}", CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
  fake_driver::fail_next("cuModuleLoad", CUDA_ERROR_INVALID_IMAGE);
  CHECK_ERROR(gpu.load(test::get_module_path("basics_90.cubin")), incompatible_image, supported, "update the driver");
  const Image future =
      Image::from_text(cumod::detail::replace_all(test::make_counter_ptx(1), ".version 8.0", ".version 9.9"));
  fake_driver::fail_next("cuModuleLoadDataEx", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  CHECK_ERROR(gpu.load(future), incompatible_image, supported, "PTX ISA 9.9", "update the driver");
  CHECK_ERROR(cumod::compile(future, {90}), unsupported, "does not support PTX ISA 9.9 for sm_90");
}

SCENARIO_BODY(no_toolkit) {
  test::print_error([] { cumod::compile(Image::from_text(test::make_counter_ptx(1)), {90}); });
  test::print_error([] { cumod::compile(Image::open(test::get_module_path("basics_rdc.fatbin")), {90}); });
  test::print_error([] { Context::primary(0).load(Image::from_source("__global__ void k() {}")); });
  test::print_error([] { Context::primary(0).load(test::get_module_path("callee_lto.o")); });
  test::print_error([] { Context::primary(0).load(test::get_module_path("dynamic_parallelism_linked.fatbin")); });
}

TEST_CASE("without a toolkit finished code loads, and the rest names what is missing") {
  const std::string output = test::run_in_new_process("no_toolkit", {"CUMOD_TOOLKIT=/absent"}).output;
  for (const char* part : {"There is no ptxas", "needs nvJitLink", "needs NVRTC", "is LTO-IR", "\nno error"})
    CHECK_CONTAINS(output, part);
  CHECK(test::count_occurrences(output, "cumod looked in /absent") == 4);
}

SCENARIO_BODY(no_procfs) {
  // The mount is private to the namespaces of this process.
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 || ::mount("none", "/proc", "tmpfs", 0, nullptr) != 0) {
    std::cout << "no namespaces";
    return;
  }
  const Context gpu = Context::primary(0);
  test::print_error([&] { gpu.load(test::get_module_path("basics_90.cubin")).kernel("add"); });
  test::print_error([&] { gpu.load(Image::from_text(test::make_counter_ptx(1))).kernel("bump"); });
  test::print_error([] { cumod::compile(Image::from_text(test::make_counter_ptx(1)), {90}); });
}

TEST_CASE("cubins and PTX load without /proc" * doctest::skip(sanitized_build)) {
  const std::string output = test::run_in_new_process("no_procfs", {"CUMOD_CACHE_MIB=0"}).output;
  if (output == "no namespaces") {
    MESSAGE("Skipped: this system does not allow user namespaces.");
    return;
  }
  CHECK_CONTAINS(output, "no error\nno error\n");
  CHECK_CONTAINS(output, "/proc is not mounted");
}

SCENARIO_BODY(low_host_memory) {
  const test::TemporaryDirectory directory;
  const std::vector paths{directory.write("huge.fatbin", test::read_file(test::get_module_path("basics.fatbin"))),
                          directory.write("small.cubin", test::read_file(test::get_module_path("basics_90.cubin")))};
  std::filesystem::resize_file(paths[0], 3ULL << 30U);
  const rlimit limit{1 << 30, 1 << 30};
  ::setrlimit(RLIMIT_DATA, &limit);
  const Context gpu = Context::primary(0);
  const auto print_refusal = [](const cumod::Error& error) {
    if (error.code() == cumod::ErrorCode::out_of_memory) std::cout << error.what() << '\n';
  };
  const auto results = gpu.load_all(paths);
  print_refusal(results.at(0).error.value());
  std::cout << results.at(1).module.kernel("add").info().name() << " is loaded\n";
  for (const cumod::Refusal& refusal : cumod::Registry(directory.path()).preload(gpu)) print_refusal(refusal.error);
  std::cout << test::run({CUMOD_TOOL, "check", directory.path(), "--arch", "sm_90"}).output;
}

TEST_CASE("an input that exhausts host memory fails alone in load_all, preload and the tool" *
          doctest::skip(sanitized_build)) {
  const std::string output = test::run_in_new_process("low_host_memory").output;
  CHECK_MESSAGE(test::count_occurrences(output, "Out of host memory") == 3, output);
  CHECK_CONTAINS(output, "add is loaded");
  CHECK_CONTAINS(output, "small.cubin runs on sm_90");
}

TEST_CASE("compiling source does not open the driver, which would make it unusable in a forked child") {
  const test::TemporaryDirectory directory;
  const test::ProcessResult outcome =
      test::run({CUMOD_TOOL, "check", directory.write("kernel.cu", "__global__ void run() {}"), "--arch", "sm_90"},
                {"CUMOD_CACHE_MIB=0", "LD_DEBUG=files"});
  CHECK(outcome.status == 0);
  CHECK(test::count_occurrences(outcome.output, "libnvrtc.so") > 0);
  CHECK(test::count_occurrences(outcome.output, "libcuda.so") == 0);
}

}  // namespace
