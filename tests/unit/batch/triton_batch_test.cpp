#include <set>

#include "unit/triton_fixture.hpp"

namespace {

/// Returns the scratch address of each launch of read_device_tile so far.
std::vector<CUdeviceptr> list_scratch_addresses() {
  std::vector<CUdeviceptr> addresses;
  for (const fake_driver::Launched& launch : fake_driver::get_launches()) {
    if (launch.symbol == "read_device_tile") addresses.push_back(to_device_address(launch.arguments.at(4)));
  }
  return addresses;
}

TEST_CASE_FIXTURE(TritonFixture, "a batch gives Triton kernels the configuration and parameters of direct launches") {
  const cumod::Kernel scale = load_kernel("variants.json", "scale<BLOCK=256>");
  const cumod::Kernel clustered = load_kernel("clusters/scale.json", "scale");
  const cumod::Kernel read_tile = load_kernel("read_host_tile.json", "read_host_tile");
  cumod::Batch batch(gpu);
  for (int step = 1; step <= 40; ++step) {
    const auto launch_all = [&](auto launch) {
      launch(scale, {.grid = step}, source, result, nullptr, 1.F, step == 30 ? 1001 : 16 * step, 1);
      launch(clustered, {.grid = step}, source, result, 1.F, 16 * step);
      launch(read_tile, {}, cumod::TensorDescriptor(bits, {step, 64}), bits, step);
    };
    launch_all(
        [&](const auto& kernel, const cumod::Launch& launch, const auto&... values) { kernel(launch, values...); });
    launch_all([&](const auto& kernel, const cumod::Launch& launch, const auto&... values) {
      batch.launch(kernel, launch, values...);
    });
    batch.submit();
    gpu.synchronize();
    const std::vector<fake_driver::Launched> launches = fake_driver::get_launches();
    for (std::size_t index = launches.size() - 3; index < launches.size(); ++index) {
      const auto to_tuple = [](const fake_driver::Launched& launch) {
        return std::tie(launch.module, launch.grid, launch.block, launch.shared_bytes, launch.arguments);
      };
      CHECK((to_tuple(launches.at(index)) == to_tuple(launches.at(index - 3))));
    }
  }
  CHECK(fake_driver::count_calls("cuGraphLaunch") > 0);
  CHECK_ERROR(batch.launch(clustered, {}, source, result, 1.F, 1001), invalid_argument, "(count) is 1001");
  CHECK(batch.size() == 0);
}

TEST_CASE_FIXTURE(TritonFixture, "a batch shares scratch memory only among Triton launches that cannot overlap") {
  const cumod::Kernel read_tile = load_kernel("read_device_tile.json", "read_device_tile");
  cumod::Batch batch(gpu);
  const auto record = [&](bool is_dependent = false) {
    batch.launch(read_tile, {.grid = 4, .dependent = is_dependent}, source, result, 64, 64);
  };
  std::size_t expected_count = 0;
  SUBCASE("in sequence and in a loop") {
    record();
    batch.repeat_while(gpu.upload(std::vector{1}), 2, record);
    expected_count = 1;
  }
  SUBCASE("in concurrent branches") {
    record();
    batch.run_concurrently(3, [&](std::size_t) { record(); });
    expected_count = 4;
  }
  SUBCASE("with a dependent launch") {
    record();
    record(true);
    expected_count = 2;
  }
  SUBCASE("after a body that threw") {
    CHECK_THROWS(batch.run_concurrently(1, [&](std::size_t) {
      record();
      throw std::runtime_error("abandoned");
    }));
    batch.fill(result, 0.F);
    record();
    expected_count = 1;
  }
  batch.submit();
  gpu.synchronize();
  const std::vector<CUdeviceptr> all_addresses = list_scratch_addresses();
  const std::set addresses(all_addresses.begin(), all_addresses.end());
  CHECK(addresses.size() == expected_count);
  CUdeviceptr previous_end = 1;
  for (const CUdeviceptr address : addresses) {
    CHECK(address % 128 == 0);
    CHECK(address >= std::exchange(previous_end, address + 4 * 128));
  }
}

TEST_CASE_FIXTURE(TritonFixture, "a graph that captures a batch owns its Triton kernel and scratch memory") {
  const cumod::Graph graph = gpu.capture([&](CUstream stream) {
    cumod::Batch batch(gpu);
    batch.launch(load_kernel("read_device_tile.json", "read_device_tile"), {}, source, result, 64, 64);
    batch.submit(stream);
  });
  gpu.synchronize();
  gpu.release_dropped();
  CHECK(fake_driver::count_live_objects("module") == 2);  // The other has cumod's transfer kernels.
  load_kernel("read_device_tile.json", "read_device_tile")({}, source, result, 64, 64);
  cumod::Batch batch(gpu);
  batch.launch(graph);
  batch.submit();
  gpu.synchronize();
  const std::vector<CUdeviceptr> addresses = list_scratch_addresses();
  REQUIRE(addresses.size() == 2);
  CHECK(addresses[0] != 0);
  CHECK(addresses[1] != addresses[0]);
}

}  // namespace
