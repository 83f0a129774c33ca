#include "unit/fixture.hpp"

namespace {

using fake_driver::count_calls;
using fake_driver::get_launches;

TEST_CASE_FIXTURE(FakeDriverFixture, "a launch passes its sizes, stream and arguments") {
  const auto values = gpu.allocate<float>(4);
  const cumod::Stream stream = gpu.stream();
  basics.kernel("saxpy")({.grid = {2, 3}, .block = 64, .shared_bytes = 16, .stream = stream}, 2.0F, nullptr, values, 4);
  const fake_driver::Launched launch = get_launches().at(0);
  CHECK(launch.grid == std::array{2U, 3U, 1U});
  CHECK(launch.block == std::array{64U, 1U, 1U});
  CHECK(launch.shared_bytes == 16);
  CHECK(launch.stream == stream.native());
  CHECK(launch.arguments == std::vector{to_byte_string(2.0F), to_byte_string(CUdeviceptr{0}),
                                        to_byte_string(values.address()), to_byte_string(4)});
}

TEST_CASE_FIXTURE(FakeDriverFixture, "wrong arguments are named, and nothing runs") {
  const cumod::Kernel saxpy = basics.kernel("saxpy");
  const auto floats = gpu.allocate<float>(4);
  CHECK_ERROR(saxpy({}, 2.0, floats, floats, 4), invalid_argument, "saxpy(float, float const*, float*, int) in ",
              "argument 1 (factor) is a double (8 bytes), but the kernel takes a float (4 bytes).");
  CHECK_ERROR(saxpy({}, 2, floats, floats, 4), invalid_argument, "argument 1 (factor) is an int");
  CHECK_ERROR(saxpy({}, 2.0F, floats, floats, 4.0F), invalid_argument, "argument 4 (count) is a float");
  CHECK_ERROR(saxpy({}, 2.0F, floats, floats, floats.size()), invalid_argument,
              "argument 4 (count) is an unsigned long (8 bytes)");
  CHECK_ERROR(saxpy({}, 2.0F, gpu.allocate<double>(4), floats, 4), invalid_argument, "argument 2 (x) is a double*",
              "const float*");
  CHECK_ERROR(saxpy({}, 2.0F, floats.size(), floats, 4), invalid_argument, "argument 2");
  CHECK_ERROR(saxpy({}, 2.0F, cumod::Buffer<float>(), floats, 4), invalid_argument,
              "argument 2 (x) is an empty handle");
  CHECK_ERROR(saxpy({}, 2.0F, floats, floats), invalid_argument, "got 3 arguments, but the kernel takes 4");
  CHECK_ERROR(basics.kernel("plain")({}, nullptr, 1.0), invalid_argument,
              "argument 2 (value) is a double (8 bytes), but the kernel takes an int");
  CHECK(get_launches().empty());
}

TEST_CASE_FIXTURE(FakeDriverFixture, "untyped pointers fit any pointer, and enums their parameter") {
  enum class Mode : int { add };
  const auto floats = gpu.allocate<float>(4);
  basics.kernel("saxpy")({}, 2.0F, floats.address(), static_cast<void*>(floats.data()), 4U);
  basics.kernel("saxpy")({}, 2.0F, basics.global<float[9]>("weights"), floats.data(), 4);
  basics.kernel("apply")({}, Mode::add, basics.global<int>("counter"));
  CHECK(get_launches().size() == 3);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a typed kernel is checked once, picks its overload and converts arguments") {
  CHECK_ERROR(basics.kernel<void(double*, int)>("bounded"), invalid_argument, "another signature", "got 2 arguments");
  const auto fill = basics.kernel<void(float*, float)>("fill");
  fill({}, gpu.allocate<float>(1), 3);
  CHECK(get_launches().at(0).symbol == "_Z4fillPff");
  CHECK(get_launches().at(0).arguments.at(1) == to_byte_string(3.0F));
  static_assert(!std::is_invocable_v<decltype(fill), cumod::Launch, cumod::Buffer<double>, float>);
  static_assert(!std::is_invocable_v<decltype(fill), cumod::Launch, float*>);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "run-time argument lists get the checks that their form allows") {
  const cumod::Kernel fill = basics.kernel("fill(int*, int)");
  CHECK(fill.info().parameter_types() == std::vector<std::string>{"int*", "int"});
  int value = 5;
  fill({}, cumod::Arguments().add(gpu.allocate<int>(1)).add_bytes(std::as_bytes(std::span(&value, 1))));
  CHECK(get_launches().at(0).arguments.at(1) == to_byte_string(5));
  CHECK_ERROR(fill({}, cumod::Arguments().add(nullptr).add(1.0F)), invalid_argument, "argument 2 (value) is a float");
  CHECK_ERROR(fill({}, cumod::Arguments().add(nullptr).add_bytes({})), invalid_argument,
              "argument 2 (value) is a value (0 bytes)");
  CUdeviceptr pointer = 0;
  fill.launch_raw({}, std::array<void*, 2>{&pointer, &value});
  CHECK(get_launches().at(1).arguments.at(1) == to_byte_string(5));
  CHECK_ERROR(fill.launch_raw({}, std::array<void*, 1>{&value}), invalid_argument, "got 1 argument");
  CHECK_ERROR(fill.launch_raw({}, std::array<void*, 2>{nullptr, &value}), invalid_argument, "argument 1 is null");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "an impossible launch names the limit that it breaks") {
  const cumod::Kernel add = basics.kernel("add");
  CHECK_ERROR(add({.grid = 0}, 1), does_not_fit, "Launch::grid is 0 x 1 x 1");
  CHECK_ERROR(add({.grid = {1, 70000}}, 1), does_not_fit, "2147483647 x 65535 x 65535");
  CHECK_ERROR(add({.grid = std::size_t{1} << 32U}, 1), does_not_fit, "4294967296");
  CHECK_ERROR(add({.block = -4}, 1), does_not_fit, "Launch::block is -4");
  CHECK_ERROR(add({.block = {64, 32}}, 1), does_not_fit, "2048 threads", "maximum of 1024");
  CHECK_ERROR(basics.kernel("bounded")({.block = 256}, nullptr), does_not_fit, "maximum of 128 (__launch_bounds__)");
  CHECK_ERROR(add({.grid = 3, .cluster = 2}, 1), does_not_fit, "not a multiple of the cluster size (2 x 1 x 1)");
  CHECK_ERROR(add({.grid = 32, .cluster = {8, 4}}, 1), does_not_fit, "32 blocks", "maximum of 16");
  CHECK_ERROR(add({.grid = 265, .block = 1024, .cooperative = true}, 1), does_not_fit, "only 264 fit");
  const cumod::Kernel older = cumod::Context::primary(1).load(test::get_module_path("basics.fatbin")).kernel("add");
  CHECK_ERROR(older({.grid = 2, .cluster = 2}, 1), unsupported, "sm_90", "sm_86");
  CHECK(get_launches().empty());
}

TEST_CASE_FIXTURE(FakeDriverFixture, "large shared memory is allowed once for each function, and never lowered") {
  const cumod::Kernel stage = basics.kernel("stage");
  stage({.shared_bytes = 47 << 10}, nullptr, 0);
  CHECK(count_calls("cuFuncSetAttribute") == 0);
  for (const std::size_t bytes : {48U << 10U, 200'000U, 100U, 231'424U})
    basics.kernel("stage")({.shared_bytes = bytes}, nullptr, 0);
  CHECK(count_calls("cuFuncSetAttribute") == 1);
  CHECK(get_launches().size() == 5);
  CHECK_ERROR(stage({.shared_bytes = 231'425}, nullptr, 0), does_not_fit, "231425 bytes", "1024 static bytes",
              "232448 bytes");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a warm launch makes one launch call and three queries") {
  const cumod::Kernel stage = basics.kernel("stage");
  stage({.shared_bytes = 100'000}, nullptr, 0);
  const int before = fake_driver::count_all_calls() - count_calls("cuCtxPushCurrent") - count_calls("cuCtxPopCurrent");
  stage({.shared_bytes = 100'000}, nullptr, 0);
  CHECK(fake_driver::count_all_calls() - count_calls("cuCtxPushCurrent") - count_calls("cuCtxPopCurrent") ==
        before + 4);
}

TEST_CASE_FIXTURE(FakeDriverFixture,
                  "a warm launch allocates nothing and takes no lock" * doctest::skip(sanitized_build)) {
  const fake_driver::Costs at_start = fake_driver::get_costs();
  const auto out = gpu.allocate<unsigned>(1);
  const cumod::Kernel stage = basics.kernel("stage");
  const cumod::Arguments list = cumod::Arguments().add(out).add(1);
  const cumod::Launch launch{.grid = 2, .block = 256, .shared_bytes = 100'000, .stream = gpu.stream(), .cluster = 2};
  stage(launch, out, 1);
  const fake_driver::Costs warm = fake_driver::get_costs();
  stage(launch, out, 1);
  stage({}, list);
  const fake_driver::Costs at_end = fake_driver::get_costs();
  CHECK(warm.allocations > at_start.allocations);
  CHECK(warm.locks > at_start.locks);
  CHECK(at_end.allocations == warm.allocations);
  CHECK(at_end.locks == warm.locks);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "after a fault the error names the last launch, even if its module is gone") {
  gpu.load(test::get_module_path("features.fatbin")).kernel("fault")({}, nullptr);
  fake_driver::fail_next("cuCtxSynchronize", CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_ERROR(gpu.synchronize(), context_lost, "fault(int*) in ", "features.fatbin",
              "Every context of this process is lost");
}

}  // namespace
