#include <iostream>

#include "gpu/fixture.hpp"

namespace {

struct ParentModules : Gpu {
  /// Linked by cumod from machine code and from PTX, and linked ahead of time.
  std::array<cumod::Module, 3> modules{gpu.load(test::get_module_path("dynamic_parallelism.fatbin")),
                                       gpu.load(test::get_module_path("dynamic_parallelism_ptx.ptx")),
                                       gpu.load(test::get_module_path("dynamic_parallelism_linked.fatbin"))};
};

TEST_CASE_FIXTURE(ParentModules,
                  "three generations see the same variables, and a rewritten constant" * skip_under_sanitizer()) {
  for (const cumod::Module& module : modules) {
    const auto out = allocate_zeros<int>(9);
    module.kernel("generation")({}, out, 0, nullptr, nullptr, nullptr);
    CHECK(out.download() == std::vector{321, 321, 1, 323, 323, 1, 325, 325, 1});
    module.global<int>("in_constant").write(1000);
    module.kernel("generation")({}, out, 0, nullptr, nullptr, nullptr);
    CHECK(out.download() == std::vector{1307, 1307, 1, 1309, 1309, 1, 1311, 1311, 1});
    CHECK(module.global<int>("in_managed").read() == 306);
  }
}

TEST_CASE_FIXTURE(ParentModules,
                  "children use static and large dynamic shared memory with no extra call" * skip_under_sanitizer()) {
  const std::size_t count = (gpu.device().max_shared_bytes - 1024) / sizeof(unsigned);
  for (const cumod::Module& module : modules) {
    const auto sum = allocate_zeros<unsigned>(1);
    module.kernel("shared_parent")({}, sum, static_cast<int>(count));
    CHECK(sum.download()[0] == count * (count - 1) / 2);
  }
}

TEST_CASE_FIXTURE(ParentModules, "children use textures and surfaces made on the host" * skip_under_sanitizer()) {
  for (const cumod::Module& module : modules) {
    const cumod::Surface doubled = gpu.surface<float>(2, 2);
    module.kernel("doubling_parent")({}, gpu.texture(std::array{1.0F, 2.0F, 3.0F, 4.0F}, 2, 2), doubled);
    CHECK(doubled.download<float>() == std::vector{2.0F, 4.0F, 6.0F, 8.0F});
  }
}

TEST_CASE("kernels allocate and copy, within limits that the host sets" * skip_under_sanitizer()) {
  const cumod::Context gpu = cumod::Context::create(0);
  gpu.set_limit(cumod::Limit::heap_bytes, 64 << 20);
  gpu.set_limit(cumod::Limit::stack_bytes, 2048);
  gpu.set_limit(cumod::Limit::pending_launches, 4096);
  CHECK(gpu.limit(cumod::Limit::stack_bytes) == 2048);
  CHECK(gpu.limit(cumod::Limit::pending_launches) == 4096);
  const auto out = gpu.upload(std::array{0});
  gpu.load(test::get_module_path("dynamic_parallelism.fatbin"))
      .kernel("allocating_parent")({}, out, std::size_t{32} << 20U);
  CHECK(out.download()[0] == 81);
  CHECK_ERROR(gpu.set_limit(cumod::Limit::heap_bytes, 128 << 20), invalid_argument, "heap_bytes", "once a kernel");
}

TEST_CASE_FIXTURE(ParentModules, "a tail launch follows fire-and-forget launches" * skip_under_sanitizer()) {
  for (const cumod::Module& module : modules) {
    const auto seen = allocate_zeros<unsigned>(1);
    module.kernel("ordering_parent")({}, seen);
    CHECK(seen.download()[0] == 10);
  }
}

SCENARIO_BODY(many_children) {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Module module = gpu.load(test::get_module_path("dynamic_parallelism.fatbin"));
  const cumod::Kernel parent = module.kernel("each_launches");
  // Parents are running when the limit is raised.
  cumod::Batch batch(gpu);
  for (int step = 0; step < 20; ++step) {
    for (int index = 0; index < 4; ++index) batch.launch(parent, {.grid = step == 19 ? 16 : 1, .block = 128});
    batch.submit();
  }
  parent({.grid = 64, .block = 256});
  std::cout << module.global<unsigned>("child_run_count").read() - 4 * 128 * (19 + 16) << " children\n";
}

TEST_CASE("16,384 threads that each launch a child finish under default settings" * skip_under_sanitizer()) {
  const test::ProcessResult outcome = test::run_in_new_process("many_children", {"CUMOD_LOG=info"});
  CHECK_CONTAINS(outcome.output, "\n16384 children");
  CHECK_CONTAINS(outcome.output, "to 32768");
}

TEST_CASE_FIXTURE(ParentModules,
                  "a refused child launch becomes an Error, once, with its count and cause" * skip_under_sanitizer()) {
  const auto seen = allocate_zeros<int>(1);
  for (const cumod::Module& module : std::span(modules).first(2)) {
    module.kernel("invalid_launch_parent")({.block = 3}, seen, 2048, 0);
    CHECK_ERROR(gpu.synchronize(), child_launch_failed, "3 child launches", module.name(),
                "cudaErrorInvalidConfiguration");
    CHECK(seen.download()[0] != 0);
    module.kernel("invalid_launch_parent")({}, seen, 1, 1 << 20);
    CHECK_ERROR(seen.download(), child_launch_failed, "1 child launch ", "shared memory");
    module.kernel("invalid_launch_parent")({}, seen, 1, 0);
    CHECK(module.global<unsigned>("child_run_count").read() == 1);
  }
  gpu.load(test::get_module_path("dynamic_parallelism.fatbin")).kernel("invalid_launch_parent")({}, seen, 2048, 0);
  gpu.release_dropped();
  CHECK_ERROR(gpu.synchronize(), child_launch_failed, "1 child launch ");
}

SCENARIO_BODY(driver_links) {
  const cumod::Context gpu = cumod::Context::primary(0);
  const auto seen = gpu.allocate<unsigned>(1);
  gpu.load(test::get_module_path("dynamic_parallelism.fatbin")).kernel("ordering_parent")({}, seen);
  std::cout << seen.download()[0] << " children\n";
}

TEST_CASE("without nvJitLink the driver links" * skip_under_sanitizer()) {
  const test::TemporaryDirectory toolkit;
  toolkit.write("lib/libcudadevrt.a", test::read_file(CUMOD_TOOLKIT_LIB "/libcudadevrt.a"));
  const test::ProcessResult outcome =
      test::run_in_new_process("driver_links", {"CUMOD_LOG=info", "CUMOD_TOOLKIT=" + toolkit.path().string()});
  CHECK_CONTAINS(outcome.output, "with the driver for CUDA");
  CHECK_CONTAINS(outcome.output, "10 children");
}

}  // namespace
