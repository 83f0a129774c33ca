// What only the fake driver shows of allocation and release: calls, live objects, captures and a second GPU.
#include <sched.h>

#include <future>
#include <random>

#include "common/fixture.hpp"
#include "support/parallel_copy.hpp"
#include "support/plugins.hpp"
#include "support/range_allocator.hpp"

namespace {

using cumod::Context;
using cumod::Stream;
using fake_driver::count_calls;
using fake_driver::count_live_objects;

TEST_CASE_FIXTURE(AnyDriver, "a step with temporaries allocates from the driver once, and a drop calls nothing") {
  const ForeignStream foreign(gpu);
  for (const Stream& stream : {gpu.stream(), Stream(), Stream(foreign.get())}) {
    gpu.release_dropped();
    const int allocation_count = count_calls("cuMemAllocFromPoolAsync");
    for (int step = 0; step < 100; ++step) {
      std::optional first = gpu.allocate<int>(64 * mebibyte, stream);
      write_late({.stream = stream}, *first, 1, 0);
      copy_word({.stream = stream}, gpu.allocate<int>(1000, stream), *first);
      const int call_count = fake_driver::count_all_calls();
      first.reset();
      REQUIRE(fake_driver::count_all_calls() == call_count);
    }
    CHECK(count_calls("cuMemAllocFromPoolAsync") == allocation_count + 2);
  }
  CHECK(count_calls("cuMemAlloc") == 0);
}

TEST_CASE_FIXTURE(AnyDriver, "a dependent launch does not overlap the previous user of its reused buffer") {
  const Stream stream = gpu.stream();
  write_late({.stream = stream}, gpu.allocate<int>(1, stream), 1, 0);
  const auto reused = gpu.allocate<int>(1, stream);
  write_late({.stream = stream, .dependent = true}, reused, 2, 0);
  CHECK_FALSE(fake_driver::get_launches().back().is_dependent);
  write_late({.stream = stream, .dependent = true}, reused, 3, 0);
  CHECK(fake_driver::get_launches().back().is_dependent);
}

TEST_CASE_FIXTURE(AnyDriver, "stream-ordered allocations of varying size do not block the host") {
  const Stream stream = gpu.stream();
  const int wait_count = fake_driver::count_waiting_calls();
  std::minstd_rand random(1);
  for (int step = 0; step < 300; ++step)
    write_late({.stream = stream}, gpu.allocate<int>(1 + random() % (50 * mebibyte), stream), 1, 0);
  CHECK(fake_driver::count_waiting_calls() == wait_count);
}

TEST_CASE_FIXTURE(AnyDriver, "a kernel that started earlier in another stream does not delay reuse") {
  const Stream background = gpu.stream();
  const Stream stream = gpu.stream();
  const auto out = gpu.allocate<int>(1);
  write_late({.stream = background}, out, 1, 0);
  const cumod::Event background_end = background.record();
  for (std::size_t step = 1; step < 100; ++step) {
    write_late({.stream = stream}, gpu.allocate<int>(step * mebibyte), 1, 0);
    if (step % 2 == 0) stream.synchronize();
  }
  CHECK_FALSE(background_end.done());
}

TEST_CASE("a device without memory pools gets plain allocations, with the same lifetimes and bound") {
  const fake_driver::Session session;
  fake_driver::disable_memory_pools();
  fake_driver::set_busy(true);
  const Context gpu = Context::primary(0);
  const cumod::Kernel write_late = gpu.load(test::get_module_path("features.fatbin")).kernel("write_late");
  const Stream stream = gpu.stream();
  for (std::size_t step = 1; step <= 50; ++step) {
    write_late({.stream = stream}, gpu.allocate<int>((step % 10 + 1) * (step % 10 + 1) * 250'000, stream), 1, 0);
    REQUIRE(fake_driver::get_device_bytes() <= 256 * mebibyte + 200'000'000);
  }
  gpu.release_dropped();
  CHECK(count_live_objects("memory") == 0);
  CHECK(count_calls("cuMemPoolCreate") == 0);
}

TEST_CASE_FIXTURE(AnyDriver, "events, streams and small buffers do not accumulate without a wait") {
  const auto out = gpu.allocate<int>(1);
  for (std::size_t step = 0; step < 3000; ++step) {
    const Stream stream = gpu.stream({.non_blocking = true});
    write_late({.stream = stream}, gpu.allocate<int>(1 + step % 50, stream), 1, 0);
    out.write(std::array{1}, stream);
    stream.record();
  }
  CHECK(count_live_objects("stream") < 10);
  CHECK(count_live_objects("event") < 2000);
  CHECK(count_live_objects("memory") < 1000);
}

TEST_CASE_FIXTURE(AnyDriver, "record reuses events") {
  const std::array streams{gpu.stream(), gpu.stream()};
  streams[0].record();
  const int event_count = count_calls("cuEventCreate");
  for (int step = 0; step < 100; ++step) streams[1].wait(streams[0].record());
  CHECK(count_calls("cuEventCreate") == event_count);
}

TEST_CASE_FIXTURE(AnyDriver, "a positive priority and CUDA's negative one both raise a stream's priority") {
  CHECK(fake_driver::get_stream_priority(gpu.stream().native()) == 0);
  CHECK(fake_driver::get_stream_priority(gpu.stream({.priority = 1}).native()) == -1);
  CHECK(fake_driver::get_stream_priority(gpu.stream({.priority = -2}).native()) == -2);
  CHECK(fake_driver::get_stream_priority(gpu.stream({.priority = 100}).native()) == -5);
}

TEST_CASE_FIXTURE(AnyDriver, "small pending values share pinned memory, and large ones stay within the budget") {
  const auto buffer = gpu.upload(std::vector(4 * mebibyte, 3));
  cumod::Batch batch(gpu);
  std::vector<cumod::Pending<std::vector<int>>> values;
  const auto read = [&](int repeat_count, std::size_t element_count) {
    for (int index = 0; index < repeat_count; ++index) {
      values.push_back(batch.read_at(buffer, 0, element_count));
      batch.submit();
    }
  };
  read(3000, 1);
  CHECK(fake_driver::get_pinned_bytes() <= 32 * mebibyte);
  read(20, 4 * mebibyte);
  CHECK(fake_driver::get_pinned_bytes() <= 256 * mebibyte);
  CHECK(values.front().get() == std::vector{3});
  CHECK(values.back().get().back() == 3);
  values.clear();
  gpu.release_dropped();
  CHECK(fake_driver::get_pinned_bytes() == 0);
}

TEST_CASE_FIXTURE(AnyDriver, "dropped pinned buffers and owners of views do not accumulate") {
  const auto memory = gpu.allocate<int>(1);
  const auto owner = std::make_shared<int>();
  for (int step = 0; step < 600; ++step) {
    cumod::copy(memory, gpu.allocate_pinned<int>(mebibyte).slice(0, 1));
    gpu.view(memory.data(), 1, owner);
  }
  CHECK(fake_driver::get_pinned_bytes() <= 128 * mebibyte);
  CHECK(owner.use_count() <= 300);
}

TEST_CASE_FIXTURE(AnyDriver, "each call that needs device memory releases dropped memory and retries") {
  const auto image = test::make_counter_version(0);
  const std::vector<std::pair<std::string, std::function<void()>>> operations{
      {"cuMemAllocFromPoolAsync", [&] { gpu.allocate<int>(1); }},
      {"cuStreamCreateWithPriority", [&] { gpu.stream(); }},
      {"cuEventCreate", [&] { gpu.record(); }},
      {"cuMemHostAlloc", [&] { gpu.allocate_pinned<int>(1); }},
      {"cuArray3DCreate", [&] { gpu.surface<int>(1, 1); }},
      {"cuSurfObjectCreate", [&] { gpu.surface<int>(1, 1); }},
      {"cuTexObjectCreate", [&] { (void)gpu.surface<int>(1, 1).texture(); }},
      {"cuModuleLoadData", [&] { gpu.load(image); }},
      {"cuModuleGetFunction", [&] { gpu.load(image).kernel("bump"); }},
      {"cuModuleGetGlobal", [&] { gpu.load(image).global("counter"); }},
      {"cuLaunchKernel", [&] { write_late({}, nullptr, 0, 0); }},
      {"cuCtxCreate", [] { Context::create(0); }},
      {"cuGreenCtxCreate", [] { Context::partition(0, 2); }},
      {"cuCtxEnablePeerAccess", [&] { gpu.enable_peer_access(Context::primary(1)); }}};
  for (const auto& operation : operations) {
    const std::string& entry_point = operation.first;
    INFO(entry_point);
    gpu.allocate<char>(16 * mebibyte);
    fake_driver::fail_next(entry_point, CUDA_ERROR_OUT_OF_MEMORY);
    operation.second();
    CHECK(fake_driver::get_device_bytes() < 16 * mebibyte);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a release after out-of-memory does not make another thread's partition current") {
  const Context partition = Context::partition(0, 2)[0];
  const cumod::Module module = partition.load(test::get_module_path("features.fatbin"));
  const Stream stream = partition.stream();
  module.kernel("write_late")({}, partition.allocate<int>(1), 1, 0);
  module.kernel("write_late")({.stream = stream}, partition.allocate<int>(1), 1, 0);
  partition.load(test::make_counter_version(0));
  const auto scope = partition.push_current();
  fake_driver::fail_next("cuMemAllocFromPoolAsync", CUDA_ERROR_OUT_OF_MEMORY);
  std::async(std::launch::async, [&] { gpu.allocate<int>(1000); }).get();
  CHECK(count_live_objects("memory") == 1);
}

TEST_CASE_FIXTURE(AnyDriver, "a module stays loaded while another context uses its managed global") {
  const Context other = Context::create(1);
  const Stream stream = gpu.stream({.non_blocking = true});
  write_late({.stream = stream}, other.load(test::get_module_path("basics.fatbin")).global<int>("shared_total"), 1, 0);
  const cumod::Event kernel_end = stream.record();
  const int module_count = count_live_objects("module");
  other.release_dropped();
  CHECK(count_live_objects("module") == module_count - 1);
  CHECK(fake_driver::count_waiting_calls() > 0);
  kernel_end.synchronize();
}

TEST_CASE_FIXTURE(AnyDriver, "releases and reloads leave the capture of a stream that cumod never saw valid") {
  const ForeignStream foreign(gpu);
  const ForeignStream unseen(gpu);
  cumod::Registry plugins;
  plugins.add("plugin", test::make_counter_version(0));
  plugins.kernel(gpu, "plugin", "bump")({.stream = foreign.get()});
  write_late({.stream = foreign.get()}, gpu.allocate<int>(1), 1, 0);
  fake_driver::begin_capture(unseen.get());
  plugins.add("plugin", test::make_counter_version(1));
  CHECK(plugins.try_refresh().postponed.size() == 1);
  gpu.release_dropped();
  CHECK(count_live_objects("memory") == 0);
  CHECK(plugins.try_refresh().replaced.size() == 1);
  fake_driver::drop_captured_graph();
  CHECK(count_calls("cuCtxRecordEvent") + count_calls("cuCtxSynchronize") == 0);
}

TEST_CASE_FIXTURE(AnyDriver, "exposed memory waits for the end of a capture that cumod saw") {
  const ForeignStream foreign(gpu);
  cumod::Registry plugins;
  plugins.add("plugin", test::make_counter_version(0));
  plugins.kernel(gpu, "plugin", "bump").native();
  plugins.add("plugin", test::make_counter_version(1));
  fake_driver::begin_capture(foreign.get());
  gpu.allocate<int>(1, foreign.get()).data();
  for (std::size_t step = 0; step < 10; ++step) gpu.allocate<char>(50 * mebibyte).data();
  gpu.release_dropped();
  CHECK(count_live_objects("memory") == 11);
  CHECK(plugins.try_refresh().postponed.size() == 1);
  CHECK(plugins.refresh().postponed.size() == 1);
  CHECK_ERROR(gpu.synchronize(), capture, "being captured");
  fake_driver::end_capture();
  gpu.release_dropped();
  CHECK(count_live_objects("memory") == 1);  // The graph has it.
  CHECK(plugins.refresh().replaced.size() == 1);
  fake_driver::drop_captured_graph();
  gpu.release_dropped();
  CHECK(count_live_objects("memory") == 0);
}

TEST_CASE_FIXTURE(AnyDriver, "a swap waits for a native launch in a stream that cumod never saw") {
  const ForeignStream unseen(gpu);
  cumod::Registry plugins;
  plugins.add("plugin", test::make_counter_version(0));
  launch_natively(write_late.native(), unseen.get(), plugins.global<int>(gpu, "plugin", "counter").data(), 5, 0);
  plugins.add("plugin", test::make_counter_version(1));
  CHECK(plugins.try_refresh().postponed.size() == 1);
  CHECK(plugins.refresh().replaced.size() == 1);
  CHECK(plugins.global<int>(gpu, "plugin", "counter").read() == 5);
}

TEST_CASE_FIXTURE(AnyDriver, "a reset and a detach leak no memory of the pool") {
  const auto stale = gpu.allocate<int>(mebibyte);
  fake_driver::reset_primary(0);
  const Context fresh = Context::primary(0);
  CHECK(fake_driver::get_device_bytes() == 0);

  const int stream_count = count_live_objects("stream");
  const int event_count = count_live_objects("event");
  {
    const Context borrowed = Context::borrow(fresh.native());
    const auto buffer = borrowed.upload(std::array{1});
    borrowed.detach();
  }
  CHECK(fake_driver::get_device_bytes() + fake_driver::get_pinned_bytes() == 0);
  CHECK(count_live_objects("stream") == stream_count);
  CHECK(count_live_objects("event") == event_count);
}

TEST_CASE("the range allocator coalesces within a segment, and never across two") {
  cumod::detail::RangeAllocator ranges;
  ranges.add_segment(1000, 100);
  ranges.add_segment(1100, 50);
  CHECK(ranges.allocate(40) == 1100);
  CHECK(ranges.allocate(30) == 1000);
  CHECK(ranges.allocate(30) == 1030);
  CHECK(ranges.allocate(40) == 1060);
  CHECK_FALSE(ranges.remove_free_segment().has_value());
  for (const auto& [address, size_bytes] : {std::pair{1000U, 30U}, {1060, 40}, {1100, 40}, {1030, 30}})
    ranges.deallocate(address, size_bytes);
  CHECK_FALSE(ranges.allocate(101).has_value());
  CHECK(ranges.remove_free_segment() == 1000);
  CHECK(ranges.get_capacity_bytes() == 50);
}

TEST_CASE("a parallel copy uses no more threads than the CPU affinity allows") {
  const auto count_threads_on_one_cpu = [] {
    cpu_set_t one_cpu{};
    CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one_cpu);
    ::sched_setaffinity(0, sizeof one_cpu, &one_cpu);
    return cumod::detail::ParallelCopier(1024 * mebibyte).get_thread_count();
  };
  CHECK(std::async(std::launch::async, count_threads_on_one_cpu).get() == 1);
  CHECK(cumod::detail::ParallelCopier(1000).get_thread_count() == 1);
}

}  // namespace
