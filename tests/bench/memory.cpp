// Temporaries, pinned pipelines and events.
#include <spdlog/fmt/fmt.h>

#include "bench/chain.hpp"
#include "bench/runtime_baseline.hpp"

namespace bench {
namespace {

/// A step writes a value to one temporary, copies it to another, and folds that into a checksum.
class TemporaryStep {
 public:
  TemporaryStep(cumod::Context gpu, std::size_t size_bytes) : gpu_(std::move(gpu)), size_bytes_(size_bytes) {}

  void run_with_driver() {
    CUdeviceptr first = 0;
    CUdeviceptr second = 0;
    unsigned value = advance();
    int delay = 0;
    check(cuMemAllocAsync(&first, size_bytes_, stream_.native()));
    check(cuMemAllocAsync(&second, size_bytes_, stream_.native()));
    launch_function(functions_[0], stream_.native(), first, value, delay);
    launch_function(functions_[1], stream_.native(), second, first);
    launch_function(functions_[2], stream_.native(), state_address_, second);
    check(cuMemFreeAsync(second, stream_.native()));
    check(cuMemFreeAsync(first, stream_.native()));
  }

  void run_directly() {
    const auto first = allocate();
    const auto second = allocate();
    write_({.stream = stream_}, first, advance(), 0);
    copy_({.stream = stream_}, second, first);
    fold_({.stream = stream_}, state_, second);
  }

  void run_in_batch() {
    const auto first = allocate();
    const auto second = allocate();
    batch_.launch(write_, {}, first, advance(), 0);
    batch_.launch(copy_, {}, second, first);
    batch_.launch(fold_, {}, state_, second);
    batch_.submit(stream_);
  }

  CUstream get_stream() const { return stream_.native(); }
  void verify() const { require(state_.download()[0] == expected_, "the checksum of the temporaries"); }

 private:
  cumod::Buffer<std::byte> allocate() const { return gpu_.allocate<std::byte>(size_bytes_, stream_); }
  unsigned advance() {
    expected_ = hash_combine(expected_, ++value_);
    return value_;
  }

  cumod::Context gpu_;
  std::size_t size_bytes_;
  cumod::Module features_ = gpu_.load(test::get_module_path("features.fatbin"));
  cumod::Kernel write_ = features_.kernel("write_late");
  cumod::Kernel copy_ = features_.kernel("copy_word");
  cumod::Kernel fold_ = gpu_.load(test::get_module_path("sequence.fatbin")).kernel("hash_words");
  std::array<CUfunction, 3> functions_{write_.native(), copy_.native(), fold_.native()};
  cumod::Stream stream_ = gpu_.stream();
  cumod::Buffer<unsigned> state_ = gpu_.upload(std::array{0U});
  CUdeviceptr state_address_ = state_.address();
  cumod::Batch batch_{gpu_};
  unsigned value_ = 0;
  unsigned expected_ = 0;
};

void compare_temporaries(const cumod::Context& gpu) {
  // As an expert would, the baseline keeps its pool from being emptied at each synchronization.
  CUmemoryPool default_pool = nullptr;
  cuuint64_t release_threshold = ~cuuint64_t{0};
  check(cuDeviceGetDefaultMemPool(&default_pool, 0));
  check(cuMemPoolSetAttribute(default_pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &release_threshold));
  for (const std::size_t size_bytes : {64U << 10U, 4U << 20U, 256U << 20U}) {
    TemporaryStep step(gpu, size_bytes);
    const auto times =
        measure_alternating(61, {[&] { return time_steps(100, step.get_stream(), [&] { step.run_with_driver(); }); },
                                 [&] { return time_steps(100, step.get_stream(), [&] { step.run_directly(); }); },
                                 [&] { return time_steps(100, step.get_stream(), [&] { step.run_in_batch(); }); }});
    step.verify();
    report(fmt::format("Two temporaries of {} and three kernels", format_size(size_bytes)), "cuMemAllocAsync",
           times[0].done, times[1].done, {Target::at_most, 1.05});
    report("The same through Batch", "cuMemAllocAsync", times[0].done, times[2].done, {Target::faster, 1.3});
  }
  check(cuMemPoolTrimTo(default_pool, 0));
}

void compare_pipeline(const cumod::Context& gpu, std::size_t chunk_bytes) {
  constexpr std::size_t chunk_count = 16;
  const std::size_t count = chunk_bytes / sizeof(float);
  const auto block_count = static_cast<unsigned>(count / 256);
  const cumod::Kernel scale = gpu.load(test::get_module_path("basics.fatbin")).kernel("ns::scale<float>");
  const auto input = gpu.allocate_pinned<float>(chunk_count * count);
  const auto output = gpu.allocate_pinned<float>(chunk_count * count);
  const std::array streams{gpu.stream(), gpu.stream()};
  const std::array buffers{gpu.allocate<float>(count), gpu.allocate<float>(count)};
  std::array pointers{buffers[0].data(), buffers[1].data()};
  CUfunction function = scale.native();
  float factor = 2;
  int element_count = static_cast<int>(count);
  std::ranges::fill(input, 3.0F);

  const auto enqueue_with_runtime = [&](std::size_t index) {
    CUstream stream = streams.at(index % 2).native();
    float*& pointer = pointers.at(index % 2);
    std::array<void*, 3> arguments{&pointer, &factor, &element_count};
    runtime_baseline::copy_async(pointer, &input[index * count], chunk_bytes, true, stream);
    check(cuLaunchKernel(function, block_count, 1, 1, 256, 1, 1, 0, stream, arguments.data(), nullptr));
    runtime_baseline::copy_async(&output[index * count], pointer, chunk_bytes, false, stream);
  };
  const auto enqueue_with_cumod = [&](std::size_t index) {
    const cumod::Stream& stream = streams.at(index % 2);
    cumod::copy(buffers.at(index % 2), input.slice(index * count, count), stream);
    scale({.grid = block_count, .block = 256, .stream = stream}, buffers.at(index % 2), factor, element_count);
    cumod::copy(output.slice(index * count, count), buffers.at(index % 2), stream);
  };
  const auto time_pipeline = [&](const auto& enqueue) {
    for (std::size_t index = 1; index <= chunk_count; ++index) output[index * count - 1] = 0;
    const Stopwatch watch;
    for (std::size_t index = 0; index < chunk_count; ++index) enqueue(index);
    for (const cumod::Stream& stream : streams) check(cuStreamSynchronize(stream.native()));
    const Time time{0, watch.get_microseconds()};
    for (std::size_t index = 1; index <= chunk_count; ++index) require(output[index * count - 1] == 11, "a chunk");
    return time;
  };
  const auto times = measure_alternating(
      61, {[&] { return time_pipeline(enqueue_with_runtime); }, [&] { return time_pipeline(enqueue_with_cumod); }});
  report(fmt::format("16 pinned chunks of {} in two streams", format_size(chunk_bytes)), "cudaMemcpyAsync",
         times[0].done, times[1].done, {Target::at_most, 1.03});
}

void compare_read_after_launch(const cumod::Context& gpu) {
  const cumod::Module module = gpu.load(test::get_module_path("basics.fatbin"));
  const cumod::Kernel plain = module.kernel("plain");
  const auto counter = module.global<int>("counter");
  const auto pinned = gpu.allocate_pinned<int>(1);
  const cumod::Stream stream = gpu.stream();
  CUfunction function = plain.native();
  CUdeviceptr address = counter.address();
  int value = 0;
  const auto with_driver = [&] {
    launch_function(function, stream.native(), address, ++value);
    check(cuMemcpyDtoHAsync(pinned.data(), address, sizeof(int), stream.native()));
    check(cuStreamSynchronize(stream.native()));
    require(pinned[0] == value + 2, "the copied global");
  };
  const auto with_cumod = [&] {
    plain({.stream = stream}, counter, ++value);
    require(counter.read(stream) == value + 2, "the read global");
  };
  const auto times = measure_alternating(101, {[&] { return time_steps(50, stream.native(), with_driver); },
                                               [&] { return time_steps(50, stream.native(), with_cumod); }});
  report("A launch, then Global::read", "a pinned copy, synchronize", times[0].done, times[1].done,
         {Target::at_most, 1});
}

void compare_fork_join(const cumod::Context& gpu, bool has_timing) {
  Chain main_chain(gpu);
  Chain side_chain(gpu);
  std::array<CUevent, 2> events{};
  for (CUevent& event : events) check(cuEventCreate(&event, has_timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
  const auto with_driver = [&] {
    check(cuEventRecord(events[0], main_chain.get_stream()));
    check(cuStreamWaitEvent(side_chain.get_stream(), events[0], 0));
    main_chain.launch_with_driver(0);
    side_chain.launch_with_driver(0);
    check(cuEventRecord(events[1], side_chain.get_stream()));
    check(cuStreamWaitEvent(main_chain.get_stream(), events[1], 0));
  };
  const auto with_cumod = [&] {
    side_chain.get_stream_handle().wait(main_chain.get_stream_handle().record({.timing = has_timing}));
    main_chain.launch_with_cumod(0);
    side_chain.launch_with_cumod(0);
    main_chain.get_stream_handle().wait(side_chain.get_stream_handle().record({.timing = has_timing}));
  };
  const auto times = measure_alternating(101, {[&] { return time_steps(50, main_chain.get_stream(), with_driver); },
                                               [&] { return time_steps(50, main_chain.get_stream(), with_cumod); }});
  main_chain.verify();
  side_chain.verify();
  for (CUevent event : events) check(cuEventDestroy(event));
  report(fmt::format("Fork and join over two streams, {} timing", has_timing ? "with" : "without"), "reused events",
         times[0].done, times[1].done, {Target::at_most, 1.05});
}

}  // namespace

void run_memory(const cumod::Context& gpu) {
  compare_temporaries(gpu);
  for (const std::size_t chunk_bytes : {64U << 10U, 4U << 20U}) compare_pipeline(gpu, chunk_bytes);
  compare_read_after_launch(gpu);
  for (const bool has_timing : {false, true}) compare_fork_join(gpu, has_timing);
}

}  // namespace bench
