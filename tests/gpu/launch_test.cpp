#include <cmath>
#include <cstring>
#include <numeric>

#include "gpu/fixture.hpp"

namespace {

void check_parameter_layouts(const cumod::Context& gpu, const cumod::Module& module) {
  struct alignas(16) Int4 {
    int x, y, z, w;
  };
  struct alignas(64) Wide {
    std::array<int, 16> values;
  };
  const auto out = gpu.allocate<int>(6);
  Wide wide{};
  std::iota(wide.values.begin(), wide.values.end(), 100);
  module.kernel("aligned")({}, out, 'a', Int4{1, 2, 3, 4}, wide, short{-9});
  CHECK(out.download() == std::vector{97, 1, 4, 100, 115, -9});

  std::array<int, 2000> large_argument{};
  std::iota(large_argument.begin(), large_argument.end(), 5);
  module.kernel("large")({}, out, large_argument, 77);
  CHECK(out.read_at(0, 3) == std::vector{5, 2004, 77});

  std::vector<unsigned char> expected(sizeof(CUtensorMap));
  std::iota(expected.begin(), expected.end(), 0);
  CUtensorMap map;
  std::memcpy(&map, expected.data(), sizeof map);
  const auto bytes = gpu.allocate<unsigned char>(sizeof map + 1);
  module.kernel("tensor_map")({.block = sizeof map}, bytes, map);
  expected.push_back(0);
  CHECK(bytes.download() == expected);
}

TEST_CASE_FIXTURE(Gpu, "arguments are passed at the kernel's parameter offsets") {
  check_parameter_layouts(gpu, basics);
}

TEST_CASE_FIXTURE(Gpu, "the driver's JIT compiler replaces a missing ptxas") {
  const test::TemporaryDirectory empty_directory;
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", empty_directory.path());
  const cumod::Module module = gpu.load(test::get_module_path("basics_ptx.ptx"));
  CHECK(module.code().kind() == cumod::CodeKind::ptx);
  CHECK(module.kernel("aligned").info().parameters == basics.kernel("aligned").info().parameters);
  check_parameter_layouts(gpu, module);
  CHECK_ERROR(gpu.load(cumod::Image::from_text(test::make_counter_ptx(1, 0, ".entry k() { frobnicate; }"))),
              compile_failed, "frobnicate");
}

TEST_CASE_FIXTURE(Gpu, "parsed register counts and static shared memory match cuFuncGetAttribute") {
  const auto current = gpu.push_current();
  for (const cumod::Module& module :
       {basics, features, gpu.load(test::get_module_path("dynamic_parallelism.fatbin"))}) {
    const cumod::Code code = module.code();
    for (const cumod::KernelInfo& info : code.kernels()) {
      CAPTURE(info.symbol);
      const auto get_attribute = [&](CUfunction_attribute attribute) {
        int value = -1;
        DRIVER(cuFuncGetAttribute)(&value, attribute, module.kernel(info.symbol).native());
        return value;
      };
      CHECK(get_attribute(CU_FUNC_ATTRIBUTE_NUM_REGS) == info.registers);
      CHECK(get_attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) == info.static_shared_bytes);
    }
  }
}

TEST_CASE_FIXTURE(Gpu, "a launch accepts dynamic shared memory up to max_shared_bytes") {
  const cumod::Kernel stage = basics.kernel("stage");
  CHECK(stage.max_shared_bytes() == gpu.device().max_shared_bytes - 1024);
  for (const std::size_t bytes : {std::size_t{48} << 10U, stage.max_shared_bytes(), std::size_t{400}}) {
    const auto sum = allocate_zeros<unsigned>(1);
    const std::size_t count = bytes / sizeof(unsigned);
    stage({.block = 256, .shared_bytes = bytes}, sum, static_cast<int>(count));
    CHECK(sum.download()[0] == count * (count - 1) / 2);
  }
  CHECK_ERROR(stage({.shared_bytes = stage.max_shared_bytes() + 1}, nullptr, 0), does_not_fit, "1024 static bytes");
}

TEST_CASE_FIXTURE(Gpu, "a block size above the kernel's register limit throws does_not_fit") {
  const cumod::Kernel kernel = features.kernel("hungry");
  const auto values = allocate_zeros<float>(96);
  CHECK_ERROR(kernel({.block = 1024}, values), does_not_fit, "registers per thread");
  kernel({.block = kernel.max_block_threads()}, values);
  CHECK_NOTHROW(gpu.synchronize());
}

TEST_CASE_FIXTURE(Gpu, "the cluster size comes from Launch::cluster or __cluster_dims__" * needs_sm(90)) {
  const auto out = allocate_zeros<int>(16);
  features.kernel("any_cluster")({.grid = 4, .cluster = 4}, out, 10);
  CHECK(out.read_at(0, 4) == std::vector{11, 12, 13, 10});
  features.kernel("pair_cluster")({.grid = 4}, out, 0);
  CHECK(out.read_at(0, 4) == std::vector{1, 0, 3, 2});
  features.kernel("any_cluster")({.grid = 16, .cluster = 16}, out, 0);
  CHECK(out.read_at(14, 2) == std::vector{15, 0});
  CHECK(features.kernel("any_cluster").active_clusters({.grid = 4, .block = 1024, .cluster = 4}) > 0);
  CHECK_ERROR(features.kernel("pair_cluster")({.grid = 4, .cluster = 4}, out, 0), does_not_fit, "requires 2 x 1 x 1");
}

TEST_CASE_FIXTURE(Gpu, "a kernel with __block_size__ counts its grid in clusters" *
                           doctest::skip(CUDA_VERSION < 13000 || needs_sm(90).data)) {
  const auto thread_count = allocate_zeros<int>(1);
  features.kernel("count_cluster_threads")({.grid = 3}, thread_count);
  CHECK(thread_count.download()[0] == 3 * 2 * 32);
}

TEST_CASE_FIXTURE(Gpu, "a cooperative launch accepts up to the maximum number of resident blocks") {
  const cumod::Kernel rotate = features.kernel("rotate");
  const int block_count = rotate.blocks_per_multiprocessor(256) * gpu.multiprocessors();
  std::vector<int> values(static_cast<std::size_t>(block_count));
  std::iota(values.begin(), values.end(), 0);
  const auto buffer = gpu.upload(values);
  rotate({.grid = block_count, .block = 256, .cooperative = true}, buffer, 0);
  std::rotate(values.begin(), values.begin() + 1, values.end());
  CHECK(buffer.download() == values);
  CHECK_ERROR(rotate({.grid = block_count + 1, .block = 256, .cooperative = true}, buffer, 0), does_not_fit,
              std::to_string(block_count) + " fit");
}

TEST_CASE_FIXTURE(Gpu, "a kernel overlaps its predecessor only with Launch::dependent" * skip_under_sanitizer(90)) {
  const cumod::Stream stream = gpu.stream();
  const cumod::Kernel consumer = features.kernel("consumer");
  for (const bool dependent : {false, true}) {
    const auto value = allocate_zeros<int>(1);
    const auto observed = allocate_zeros<int>(2);
    features.kernel("producer")({.stream = stream}, value, 50'000);
    consumer({.stream = stream, .dependent = dependent}, value, observed);
    CHECK(observed.download() == std::vector{dependent ? 0 : 1, 1});
  }
}

TEST_CASE_FIXTURE(Gpu, "occupancy depends on dynamic shared memory and the carve-out") {
  const cumod::Kernel stage = basics.kernel("stage");
  CHECK(stage.blocks_per_multiprocessor(256, stage.max_shared_bytes()) == 1);
  CHECK(stage.best_block_threads() >= 256);
  const int default_block_count = stage.blocks_per_multiprocessor(32, 8192);
  stage.set_carve_out_percent(10);
  CHECK(stage.blocks_per_multiprocessor(32, 8192) < default_block_count);
  CHECK_ERROR(stage.set_carve_out_percent(101), invalid_argument, "percentage");
}

TEST_CASE_FIXTURE(Gpu, "Event::since measures a kernel's duration" * skip_under_sanitizer()) {
  const cumod::Stream stream = gpu.stream();
  const auto out = allocate_zeros<int>(1);
  const cumod::Event start = stream.record();
  features.kernel("write_late")({.stream = stream}, out, 1, long_microseconds);
  const cumod::Event end = stream.record();
  CHECK_FALSE(end.done());
  CHECK(end.since(start) >= std::chrono::microseconds(long_microseconds * 9 / 10));
  CHECK(end.done());
}

TEST_CASE_FIXTURE(Gpu, "a Triton softmax kernel matches the host reference" *
                           doctest::skip(needs_sm(90).data || !needs_sm(91).data)) {
  constexpr int column_count = 300;
  std::vector<float> rows(std::size_t{2} * column_count);
  for (std::size_t index = 0; index < rows.size(); ++index) rows[index] = std::sin(static_cast<float>(index));
  for (const char* name : {"row_softmax.cubin", "row_softmax.ptx"}) {
    const cumod::Kernel softmax = gpu.load(test::get_fixture_path(name)).kernel("row_softmax");
    const auto in = gpu.upload(rows);
    const auto out = allocate_zeros<float>(rows.size());
    CHECK_ERROR(softmax({.grid = 2, .shared_bytes = 16}, out, in, column_count), invalid_argument,
                "Triton appends scratch pointers");
    CHECK_ERROR(softmax({.grid = 2, .block = 64}, out, in, column_count, nullptr, nullptr), does_not_fit,
                "requires 128 x 1 x 1");
    softmax({.grid = 2, .shared_bytes = 16}, out, in, column_count, nullptr, nullptr);
    const std::vector<float> result = out.download();
    for (std::size_t index = 0; index < rows.size(); ++index) {
      const auto row = std::span(rows).subspan(index / column_count * column_count, column_count);
      const double sum =
          std::accumulate(row.begin(), row.end(), 0.0, [](double total, float x) { return total + std::exp(x); });
      REQUIRE(result[index] / (std::exp(rows[index]) / sum) == doctest::Approx(1).epsilon(1e-4));
    }
  }
}

TEST_CASE_FIXTURE(Gpu, "code from other nvcc versions and from clang runs" *
                           doctest::skip(needs_sm(90).data || !needs_sm(91).data)) {
  for (const auto& entry : std::filesystem::directory_iterator(test::get_fixture_path(""))) {
    if (!entry.path().filename().string().starts_with("portable_")) continue;
    CAPTURE(entry.path());
    const cumod::Module module = gpu.load(entry.path());
    const auto values = gpu.upload(std::array{1.0F, 2.0F});
    module.kernel("demo::shift")({.block = 64}, values, 2.0F, 2);
    CHECK(values.download() == std::vector{4.5F, 2.5F});
    CHECK(module.global<int>("calls").read() == 1);
  }
}

TEST_CASE_FIXTURE(Gpu, "a cubin compiled with -G runs" * doctest::skip(needs_sm(90).data || !needs_sm(91).data)) {
  const auto out = allocate_zeros<int>(1);
  gpu.load(test::get_module_path("basics_debug.cubin")).kernel("plain")({}, out, 40);
  CHECK(out.download()[0] == 42);
}

SCENARIO_BODY(kernel_fault) {
  const Gpu fixture;
  const auto buffer = fixture.allocate_zeros<int>(1);
  const cumod::Stream stream = cumod::Context::partition(0, 2)[0].stream();
  cumod::Batch batch(fixture.gpu);
  batch.launch(fixture.features.kernel("fault"), {}, nullptr);
  const auto pending = batch.read(buffer);
  batch.submit();
  test::print_error([&] { pending.get(); });
  test::print_error([&] { fixture.gpu.synchronize(); });
  test::print_error([&] { fixture.basics.kernel("add")({}, 1); });
}

TEST_CASE("after a kernel fault, each call's error names the faulting kernel" * skip_under_sanitizer()) {
  const test::ProcessResult result = test::run_in_new_process("kernel_fault");
  CHECK(result.status == 0);
  CHECK_MESSAGE(test::count_occurrences(result.output, "not yet synchronized, was fault(int*) in ") == 3,
                result.output);
}

}  // namespace
