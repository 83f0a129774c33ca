#include <spdlog/fmt/fmt.h>

#include <future>

#include "gpu/fixture.hpp"

namespace {

using cumod::Batch;
using cumod::Context;

/// Calls `record` and submits the batch 50 times, then checks that `expected_graph_count` CUDA graphs were built.
template <class Record>
void submit_batch_repeatedly(const Context& gpu, Record record, std::size_t expected_graph_count = 1) {
  const cumod::ContextStatistics initial_statistics = gpu.get_statistics();
  const cumod::Stream stream = gpu.stream();
  Batch batch(gpu);
  for (int step = 0; step < 50; ++step) {
    record(batch, step);
    batch.submit(stream);
  }
  gpu.synchronize();
  CHECK(gpu.get_statistics().graph_build_count - initial_statistics.graph_build_count == expected_graph_count);
  CHECK(gpu.get_statistics().graph_failure_count == initial_statistics.graph_failure_count);
}

TEST_CASE_FIXTURE(Gpu, "a batch graph replays cooperative launches, large shared memory and large parameters") {
  const auto values = gpu.upload(std::array{0, 1000, 2000, 3000});
  const auto sum = allocate_zeros<unsigned>(1);
  const auto out = allocate_zeros<int>(3);
  unsigned expected = 0;
  submit_batch_repeatedly(gpu, [&](Batch& batch, int step) {
    batch.launch(features.kernel("rotate"), {.grid = 4, .block = 32, .cooperative = true}, values, step);
    const auto count = static_cast<unsigned>(300 * step);
    batch.launch(basics.kernel("stage"), {.block = 256, .shared_bytes = count * sizeof count}, sum, count);
    expected += count * (count - 1) / 2;
    batch.launch(basics.kernel("large"), {}, out, std::array<int, 2000>{step}, -step);
  });
  CHECK(values.download() == std::vector{3225, 4225, 1225, 2225});
  CHECK(sum.download()[0] == expected);
  CHECK(out.download() == std::vector{49, 0, -49});
}

TEST_CASE_FIXTURE(Gpu, "a batch graph replays cluster launches and programmatic dependent launches" *
                           skip_under_sanitizer(90)) {
  const auto out = allocate_zeros<int>(12);
  const auto value = allocate_zeros<int>(1);
  const auto observed = allocate_zeros<int>(2);
  submit_batch_repeatedly(gpu, [&](Batch& batch, int step) {
    batch.launch(features.kernel("any_cluster"), {.grid = 4 + step % 2 * 4, .cluster = 4}, out, step);
    batch.launch(features.kernel("pair_cluster"), {.grid = 2 + step % 2 * 2}, out.slice(8, 4), step);
    batch.launch(features.kernel("producer"), {}, value, 2000);
    batch.launch(features.kernel("consumer"), {.dependent = true}, value, observed);
  });
  CHECK(out.download() == std::vector{50, 51, 52, 49, 54, 55, 56, 53, 50, 49, 52, 51});
  CHECK(observed.download() == std::vector{49, 50});
}

TEST_CASE_FIXTURE(Gpu, "a batch launches parent kernels like direct calls, without a graph" * skip_under_sanitizer()) {
  for (const Context& context : {gpu, Context::partition(0, 2)[0]}) {
    const cumod::Module module = context.load(test::get_module_path("dynamic_parallelism.fatbin"));
    const auto out = context.allocate<int>(9);
    submit_batch_repeatedly(
        context,
        [&](Batch& batch, int step) {
          batch.write(module.global<int>("in_constant"), step);
          batch.launch(module.kernel("each_launches"), {.block = step + 1});
          batch.launch(module.kernel("generation"), {}, out, 0, nullptr, nullptr, nullptr);
        },
        0);
    CHECK(module.global<unsigned>("child_run_count").read() == 50 * 51 / 2);
    CHECK(out.download()[6] == 301 + 2 * 149 + 49);
    Batch batch(context);
    batch.launch(module.kernel("invalid_launch_parent"), {}, out, 2048, 0);
    const auto pending = batch.read(out);
    batch.submit();
    CHECK_ERROR(pending.get(), child_launch_failed, "1 child launch");
  }
}

TEST_CASE_FIXTURE(Gpu, "identical batches in two streams run concurrently" * skip_under_sanitizer()) {
  const cumod::Kernel wait_for_peer_flag = features.kernel("wait_for_peer_flag");
  const std::array streams{gpu.stream(), gpu.stream()};
  const auto flags = allocate_zeros<int>(4);
  Batch batch(gpu);
  for (int step = 0; step < 40; ++step) {
    flags.fill(0);
    for (std::size_t index = 0; index < 2; ++index) {
      batch.write(features.global<int>("late_value"), step);
      batch.launch(wait_for_peer_flag, {}, flags.slice(index, 1), flags.slice(1 - index, 1), flags.slice(2 + index, 1));
      batch.submit(streams.at(index));
    }
    REQUIRE(flags.download() == std::vector{1, 1, 1, 1});
  }
}

TEST_CASE_FIXTURE(Gpu, "branches overlap from the first submission" * skip_under_sanitizer()) {
  const cumod::Kernel wait_for_peer_flag = features.kernel("wait_for_peer_flag");
  const auto flags = allocate_zeros<int>(4);
  Batch batch(gpu);
  batch.run_concurrently(2, [&](std::size_t index) {
    batch.launch(wait_for_peer_flag, {}, flags.slice(index, 1), flags.slice(1 - index, 1), flags.slice(2 + index, 1));
  });
  batch.submit();
  CHECK(flags.download() == std::vector{1, 1, 1, 1});
}

TEST_CASE_FIXTURE(Gpu, "a polled read leaves the core idle during a long kernel" * skip_under_sanitizer()) {
  const auto value = allocate_zeros<int>(1);
  features.kernel("write_late")({}, value, 1, long_microseconds);
  const std::clock_t start = std::clock();
  CHECK(value.download()[0] == 1);
  CHECK(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC < long_microseconds / 2e6);
}

TEST_CASE_FIXTURE(Gpu, "submit does not block on a running kernel for any transfer size" * skip_under_sanitizer()) {
  const cumod::Module module = gpu.load(test::get_module_path("sequence.fatbin"));
  const auto large_buffer = allocate_zeros<int>(1 << 22);
  const std::vector<int> values(large_buffer.size(), 3);
  const cumod::Stream stream = gpu.stream();
  features.kernel("write_late")({.stream = stream}, large_buffer, 1, 5 * long_microseconds);
  const cumod::Event kernel_end = stream.record();
  Batch batch(gpu);
  for (const std::size_t count : {1U, 16U << 10U, 17U << 10U}) {
    batch.write(large_buffer.slice(0, count), std::span(values).first(count));
    batch.submit(stream);
  }
  batch.write(large_buffer, values);
  batch.write(module.global<unsigned char[]>("constant_bytes"), std::vector<unsigned char>(20'000, 4));
  batch.fill(module.global<unsigned[]>("constant_00"), 5);
  const auto pending = batch.read(large_buffer);
  batch.submit(stream);
  CHECK_FALSE(kernel_end.done());
  CHECK_FALSE(pending.ready());
  CHECK((pending.get() == values));
  CHECK(pending.ready());
}

TEST_CASE_FIXTURE(Gpu, "concurrent writes to one module's constant bank are serialized") {
  const cumod::Module module = gpu.load(test::get_module_path("sequence.fatbin"));
  const auto mismatch_count = allocate_zeros<unsigned>(1);
  constexpr unsigned step_count = 1000;
  const auto get_constant = [&](const std::string& name) { return module.global<unsigned[]>(name); };
  std::vector<std::future<unsigned>> threads(4);
  for (unsigned thread_index = 0; thread_index < threads.size(); ++thread_index) {
    threads[thread_index] = std::async(std::launch::async, [&, thread_index] {
      const cumod::Stream stream = gpu.stream();
      const auto gap_constant = get_constant(fmt::format("constant_3{}", thread_index));
      Batch batch(gpu);
      unsigned lost_write_count = 0;
      for (unsigned step = 1; step <= step_count; ++step) {
        gap_constant.write_at(0, std::array{step}, stream);
        batch.write_at(get_constant("constant_00"), 0, std::array{thread_index * step_count + step});
        batch.write_at(get_constant("constant_77"), 0, std::array{thread_index});
        batch.launch(module.kernel("check_constants"), {}, mismatch_count, thread_index * step_count + step,
                     thread_index);
        batch.submit(stream);
        if (step % 10 == 0 && gap_constant.read_at(0, 1, stream)[0] != step) ++lost_write_count;
      }
      return lost_write_count;
    });
  }
  for (auto& thread : threads) CHECK(thread.get() == 0);
  CHECK(mismatch_count.download()[0] == 0);
}

}  // namespace
