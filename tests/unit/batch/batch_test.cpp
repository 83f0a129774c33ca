#include <numeric>
#include <random>

#include "unit/fixture.hpp"

namespace {

using cumod::Batch;
using fake_driver::count_calls;
using fake_driver::get_launches;

struct BatchFixture : FakeDriverFixture {
  Batch batch{gpu};
  cumod::Kernel add = basics.kernel("add");

  void submit_adds(int count, int value, const cumod::Stream& stream = {}) {
    for (int index = 0; index < count; ++index) batch.launch(add, {}, index == 0 ? value : 0);
    batch.submit(stream);
  }
};

TEST_CASE_FIXTURE(BatchFixture, "nothing runs until submit, which empties the batch without waiting") {
  const int waits = fake_driver::count_waiting_calls();
  int value = 1;
  batch.launch(add, {.grid = 3}, value);
  value = 2;
  batch.write(basics.global<int>("counter"), value);
  const cumod::Pending<int> read = batch.read(basics.global<int>("counter"));
  CHECK(batch.size() == 3);
  CHECK(get_launches().empty());
  CHECK_ERROR(read.get(), invalid_argument, "not submitted");
  batch.submit();
  CHECK(batch.size() == 0);
  CHECK(fake_driver::count_waiting_calls() == waits);
  CHECK(get_launches().at(0).arguments == std::vector{to_byte_string(1)});
  CHECK(read.get() == 2);
}

TEST_CASE_FIXTURE(BatchFixture, "a parallel copy of a large value is complete") {
  std::vector<int> values(5'000'001);
  std::iota(values.begin(), values.end(), 1);
  const auto buffer = gpu.allocate<int>(values.size());
  batch.write(buffer, values);
  const auto read = batch.read(buffer);
  batch.submit();
  CHECK((read.get() == values));
}

TEST_CASE_FIXTURE(BatchFixture, "a single write gets no graph, also next to parents") {
  const cumod::Module parents = gpu.load(test::get_module_path("dynamic_parallelism.fatbin"));
  for (int step = 0; step < 50; ++step) {
    batch.write(parents.global<int>("on_device"), step);
    batch.submit();
    batch.write(parents.global<int>("in_constant"), step);
    batch.launch(parents.kernel("each_launches"), {});
    batch.submit();
  }
  CHECK(count_calls("cuGraphCreate") == 0);
  CHECK(parents.global<int>("on_device").read() == 49);
  CHECK(parents.global<int>("in_constant").read() == 49);
}

TEST_CASE_FIXTURE(BatchFixture,
                  "calls are checked when they are recorded, and a refused one leaves the batch as it was") {
  const cumod::Context other = cumod::Context::create(0);
  batch.launch(add, {}, 1);
  CHECK_ERROR(batch.launch(add, {}, 1.0), invalid_argument, "argument 1 (amount) is a double");
  CHECK_ERROR(batch.launch(add, {.block = 2000}, 1), does_not_fit, "block");
  CHECK_ERROR(batch.launch(add, {.stream = gpu.stream()}, 1), invalid_argument, "submit()");
  CHECK_ERROR(batch.launch(other.load(test::get_module_path("basics.fatbin")).kernel("add"), {}, 1), wrong_context,
              other.name());
  CHECK_ERROR(batch.fill(other.allocate<int>(1), 0), wrong_context, other.name());
  CHECK_ERROR(batch.write(gpu.allocate<int>(1), std::array{1, 2}), invalid_argument, "Got 2 elements");
  CHECK_ERROR(batch.submit(other.stream()), wrong_context, other.name());
  batch.submit();
  CHECK(get_launches().size() == 1);
}

TEST_CASE_FIXTURE(BatchFixture, "a batch keeps its kernels and buffers until it is submitted, and no longer") {
  const int modules = fake_driver::count_live_objects("module");
  for (int round = 0; round < 50; ++round) {
    const cumod::Kernel bounded = gpu.load(test::get_module_path("basics.fatbin")).kernel("bounded");
    for (int repeat = 0; repeat < 40; ++repeat) {
      batch.launch(bounded, {}, gpu.allocate<int>(1));
      gpu.release_dropped();
      REQUIRE(fake_driver::count_live_objects("memory") == 1);
      batch.submit();
    }
  }
  gpu.release_dropped();
  CHECK(count_calls("cuGraphInstantiateWithFlags") == 50);
  CHECK(fake_driver::count_live_objects("module") == modules);
  CHECK(fake_driver::count_live_objects("memory") + fake_driver::count_live_objects("graph") == 0);
}

TEST_CASE_FIXTURE(BatchFixture, "a sequence that repeats becomes one graph, in which only what changed is patched") {
  for (int step = 0; step < 100; ++step) submit_adds(16, step);
  CHECK(count_calls("cuGraphInstantiateWithFlags") == 1);
  CHECK(count_calls("cuGraphLaunch") == 96);
  CHECK(count_calls("cuLaunchKernel") == 4 * 16);
  CHECK(count_calls("cuGraphExecKernelNodeSetParams") == 95);
  const auto buffer = gpu.allocate<char>(1000);
  const cumod::ContextStatistics statistics = gpu.get_statistics();
  CHECK(statistics.graph_build_count == 1);
  CHECK(statistics.graph_replay_count == 96);
  CHECK(statistics.direct_submission_count == 4);
  CHECK(statistics.pool_bytes == 1000);
}

TEST_CASE_FIXTURE(BatchFixture, "each stream gets its own graph, so that streams overlap") {
  const std::array streams{gpu.stream(), gpu.stream()};
  for (std::size_t step = 0; step < 20; ++step) submit_adds(16, 0, streams.at(step % 2));
  CHECK(fake_driver::count_live_objects("graph") == 2);
}

TEST_CASE_FIXTURE(BatchFixture, "a new stream takes over a graph whose launches have completed") {
  for (int round = 0; round < 50; ++round) {
    const cumod::Stream stream = gpu.stream();
    for (int step = 0; step < 6; ++step) submit_adds(16, step, stream);
    stream.synchronize();
  }
  CHECK(gpu.get_statistics().graph_build_count == 1);
  CHECK(gpu.get_statistics().graph_replay_count == 50 * 6 - 4);
}

TEST_CASE_FIXTURE(BatchFixture, "a loop does not wait, unless the driver rejects its graph") {
  const auto condition = gpu.upload(std::array{1});
  const auto submit_loop = [&](int launch_count) {
    const int initial_wait_count = fake_driver::count_waiting_calls();
    const auto pass_count = batch.repeat_while(condition, 4, [&] {
      for (int index = 0; index < launch_count; ++index) batch.launch(add, {}, 1);
    });
    batch.submit();
    const int wait_count = fake_driver::count_waiting_calls() - initial_wait_count;
    CHECK(pass_count.get() == 4);
    return wait_count;
  };
  gpu.synchronize();
  fake_driver::set_busy(true);
  CHECK(submit_loop(1) == 0);
  fake_driver::fail_next("cuGraphAddNode", CUDA_ERROR_NOT_SUPPORTED);
  CHECK(submit_loop(2) == 4);
  CHECK(gpu.get_statistics().graph_failure_count == 1);
}

TEST_CASE_FIXTURE(BatchFixture, "a polled read reports a fault") {
  const auto counter = basics.global<int>("counter");
  batch.launch(add, {}, 1);
  const auto pending = batch.read(counter);
  batch.submit();
  fake_driver::fail_next("cuEventQuery", CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_ERROR(pending.get(), context_lost, "add(int) in ");
  fake_driver::fail_next("cuStreamQuery", CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_ERROR(counter.read(), context_lost, "A kernel faulted");
  CHECK(count_calls("cuStreamSynchronize") + count_calls("cuEventSynchronize") == 0);
}

TEST_CASE_FIXTURE(BatchFixture, "one-off sequences, single kernels of changing size and captures get direct calls") {
  const std::array kernels{basics.kernel("bounded"), basics.kernel("anonymous"), basics.kernel("file_local")};
  std::mt19937 random(1);
  for (int step = 1; step <= 200; ++step) {
    for (int index = 0; index < 16; ++index) batch.launch(kernels.at(random() % 3), {}, nullptr);
    batch.submit();
    batch.launch(add, {.grid = step}, 1);
    batch.submit();
  }
  const cumod::Stream stream = gpu.stream();
  fake_driver::begin_capture(stream.native());
  for (int step = 0; step < 20; ++step) submit_adds(16, step, stream);
  batch.read(basics.global<int>("counter"));
  CHECK_ERROR(batch.submit(stream), capture, "a batch that reads");
  CHECK(batch.size() == 1);
  fake_driver::drop_captured_graph();
  gpu.release_dropped();
  CHECK(count_calls("cuGraphCreate") == 0);
  CHECK(get_launches().size() == 200 * 17 + 20 * 16);
}

TEST_CASE_FIXTURE(BatchFixture, "the graph cache is bounded, and a cycle too long for it does not rebuild graphs") {
  std::vector<cumod::Stream> streams(300);
  for (cumod::Stream& stream : streams) stream = gpu.stream();
  for (int round = 0; round < 30; ++round) {
    for (const cumod::Stream& stream : streams) submit_adds(8, round, stream);
  }
  CHECK(fake_driver::count_live_objects("graph") == 256);
  CHECK(count_calls("cuGraphInstantiateWithFlags") == 256);
}

TEST_CASE_FIXTURE(BatchFixture, "many writes become one kernel and one copy, and many reads one kernel") {
  const cumod::Module module = gpu.load(test::get_module_path("sequence.fatbin"));
  for (const char* name : {"device_00", "constant_00", "device_10", "constant_10", "constant_77"}) {
    batch.write(module.global<std::array<unsigned, 16>>(name), {});
  }
  for (const char* name : {"device_00", "constant_00", "device_10"}) batch.read(module.global(name));
  batch.submit();
  CHECK(get_launches().size() == 2);
  CHECK(count_calls("cuMemcpyAsync") == 1);
  CHECK(count_calls("cuMemcpyHtoDAsync") + count_calls("cuMemcpyDtoHAsync") == 0);
}

TEST_CASE_FIXTURE(BatchFixture, "writes to constants are merged except across a constant that other code may write") {
  const cumod::Module module = gpu.load(test::get_module_path("sequence.fatbin"));
  const cumod::Stream stream = gpu.stream();
  const auto count_copies = [&] {
    const int before = count_calls("cuMemcpyAsync");
    for (const char* name : {"constant_00", "constant_20", "constant_40", "constant_60"})
      batch.write(module.global<std::array<unsigned, 16>>(name), {});
    batch.submit(gpu.stream());
    return count_calls("cuMemcpyAsync") - before;
  };
  module.global("constant_20").address();
  CHECK(count_copies() == 1);
  const int waits = fake_driver::count_waiting_calls();
  cumod::Buffer<char>(module.global("constant_10")).slice(0, 1).address();
  CHECK(fake_driver::count_waiting_calls() == waits + 1);  // The earlier batch still has to rewrite that constant.
  CHECK(count_copies() == 2);
  fake_driver::begin_capture(stream.native());
  module.global<unsigned[]>("constant_30").fill(1, stream);
  fake_driver::drop_captured_graph();
  CHECK(count_copies() == 3);
  module.native();
  CHECK(count_copies() == 4);
  gpu.release_dropped();
}

TEST_CASE_FIXTURE(BatchFixture, "a dependent launch does not overlap the kernel that stands for batched writes") {
  const auto record_writes = [&] {
    for (const char* name : {"counter", "hidden"}) batch.write(basics.global<int>(name), 1);
  };
  record_writes();
  batch.launch(add, {.dependent = true}, 1);
  batch.launch(add, {.dependent = true}, 2);
  record_writes();
  batch.submit();
  add({.dependent = true}, 3);
  add({.dependent = true}, 4);
  std::vector<bool> is_dependent;
  for (const fake_driver::Launched& launch : get_launches()) is_dependent.push_back(launch.is_dependent);
  CHECK(is_dependent == std::vector{false, false, true, false, false, true});
}

TEST_CASE_FIXTURE(BatchFixture, "a batch falls back to direct calls if the driver rejects its graph") {
  std::size_t length = 16;
  for (const char* entry_point : {"cuGraphInstantiateWithFlags", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch"}) {
    const cumod::Stream stream = gpu.stream();
    fake_driver::fail_next(entry_point, CUDA_ERROR_INVALID_VALUE);
    for (int step = 0; step < 10; ++step) submit_adds(static_cast<int>(length), step, stream);
    CHECK(get_launches().at(get_launches().size() - length++).arguments == std::vector{to_byte_string(9)});
  }
  CHECK(fake_driver::count_live_objects("graph") == 0);
  CHECK(gpu.get_statistics().graph_failure_count == 3);
}

}  // namespace
