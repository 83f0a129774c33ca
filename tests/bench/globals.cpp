#include <spdlog/fmt/fmt.h>

#include "bench/measure.hpp"
#include "bench/runtime_baseline.hpp"

namespace bench {
namespace {

constexpr std::size_t global_count = 32;

template <class T>
std::shared_ptr<T[]> pinned(std::size_t size) {
  void* memory = nullptr;
  check(cuMemHostAlloc(&memory, size * sizeof(T), 0));
  return {static_cast<T*>(memory), cuMemFreeHost};
}

/// 32 globals of `WordCount` words, and a kernel that folds the first into a checksum.
template <std::size_t WordCount>
class Globals {
 public:
  using Value = std::array<unsigned, WordCount>;

  Globals(const cumod::Context& gpu, bool constant, int stride)
      : constant_(constant),
        stride_(stride),
        module_(gpu.load(test::get_module_path("sequence.fatbin"))),
        // A batch merges writes to constants only while the application cannot write between them.
        baseline_module_(constant ? gpu.load(test::get_module_path("sequence.fatbin")) : module_),
        state_(gpu.upload(std::array{0U})),
        stream_(gpu.stream()),
        batch_(gpu) {
    for (std::size_t index = 0; index < global_count; ++index) {
      const std::string name = fmt::format("{}_{:02o}", constant ? "constant" : "device", get_symbol_number(index));
      handles_[index] = cumod::Global<Value>(cumod::Buffer<unsigned>(module_.global(name)).slice(0, WordCount));
      addresses_[index] = baseline_module_.global(name).address();
      sources_[index] = std::bit_cast<CUdeviceptr>(&values_[index]);
    }
    sizes_.fill(sizeof(Value));
  }

  void compare_writes(const std::string& work) {
    const auto timed = [&](void (Globals::*step)()) {
      return [this, step] { return time_steps(50, stream_.native(), [&] { advance_values(), (this->*step)(); }); };
    };
    std::vector<std::function<Time()>> variants{timed(&Globals::write_by_batch), timed(&Globals::write_by_runtime)};
#if CUDA_VERSION >= 13000
    variants.emplace_back(timed(&Globals::write_by_driver));
#endif
    const auto times = measure_alternating(61, variants);
    variants[0]();
    require(state_.download()[0] == expected_, "the checksum of the writes");
    for (std::size_t index = 0; index < global_count; ++index)
      require(handles_[index].read() == values_[index], "a written global");
    if (times.size() > 2)
      report(work, "cuMemcpyBatchAsync", times[2].done, times[0].done, {Target::faster, WordCount == 1 ? 3 : 4});
    report(work, "cudaMemcpyToSymbolAsync", times[1].done, times[0].done, {Target::faster, 8});
  }

  void compare_reads(const std::string& work) {
    advance_values();
    write_by_runtime();
    write_by_batch();
    const auto timed = [&](void (Globals::*step)()) {
      return [this, step] {
        std::fill_n(read_.get(), global_count, Value());
        const Time time = time_steps(20, stream_.native(), [&] { (this->*step)(); });
        require(std::equal(values_.begin(), values_.end(), read_.get()), "a read global");
        return time;
      };
    };
    const auto times = measure_alternating(
        41, {timed(&Globals::read_by_batch), timed(&Globals::read_by_driver), timed(&Globals::read_by_runtime)});
    report(work, "pinned cuMemcpyDtoHAsync", times[1].done, times[0].done, {Target::faster, 7});
    report(work, "cudaMemcpyFromSymbol", times[2].done, times[0].done, {Target::faster, 20});
  }

 private:
  int get_symbol_number(std::size_t index) const { return static_cast<int>(index) * stride_; }

  void advance_values() {
    for (Value& value : values_) value.front() = value.back() = ++last_value_;
    expected_ = hash_combine(expected_, values_[0][0]);
  }

  void write_by_batch() {
    for (std::size_t index = 0; index < global_count; ++index) batch_.write(handles_[index], values_[index]);
    batch_.launch(hash_words_, {}, state_, word_);
    batch_.submit(stream_);
  }

  void write_by_runtime() {
    for (std::size_t index = 0; index < global_count; ++index) {
      runtime_baseline::write_async(constant_, get_symbol_number(index), &values_[index], sizeof(Value),
                                    stream_.native());
    }
    runtime_baseline::launch_hash_words(state_address_, stream_.native());
  }

#if CUDA_VERSION >= 13000
  void write_by_driver() {
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
    std::size_t first = 0;
    check(cuMemcpyBatchAsync(addresses_.data(), sources_.data(), sizes_.data(), global_count, &attributes, &first, 1,
                             stream_.native()));
    launch_function(function_, stream_.native(), state_address_, word_);
  }
#endif

  void read_by_batch() {
    std::array<cumod::Pending<Value>, global_count> pending;
    for (std::size_t index = 0; index < global_count; ++index) pending[index] = batch_.read(handles_[index]);
    batch_.submit(stream_);
    std::ranges::transform(pending, read_.get(), &cumod::Pending<Value>::get);
  }

  void read_by_driver() {
    for (std::size_t index = 0; index < global_count; ++index)
      check(cuMemcpyDtoHAsync(read_.get() + index, addresses_[index], sizeof(Value), stream_.native()));
    check(cuStreamSynchronize(stream_.native()));
  }

  void read_by_runtime() {
    for (std::size_t index = 0; index < global_count; ++index)
      runtime_baseline::read(constant_, get_symbol_number(index), read_.get() + index, sizeof(Value));
  }

  bool constant_;
  int stride_;
  cumod::Module module_;
  cumod::Module baseline_module_;
  cumod::Kernel hash_words_ = module_.kernel("hash_words");
  CUfunction function_ = baseline_module_.kernel("hash_words").native();
  CUdeviceptr word_ = module_.global("device_00").address();
  cumod::Buffer<unsigned> state_;
  CUdeviceptr state_address_ = state_.address();
  cumod::Stream stream_;
  cumod::Batch batch_;
  std::array<cumod::Global<Value>, global_count> handles_;
  std::array<CUdeviceptr, global_count> addresses_{}, sources_{};
  std::array<std::size_t, global_count> sizes_{};
  std::array<Value, global_count> values_{};
  std::shared_ptr<Value[]> read_ = pinned<Value>(global_count);
  unsigned last_value_ = 0;
  unsigned expected_ = 0;
};

void compare_size(const cumod::Context& gpu, std::size_t size) {
  const std::string size_text = format_size(size);
  const cumod::Module module = gpu.load(cumod::Image::from_text(
      test::make_counter_ptx(1, 0, fmt::format(".visible .global .align 16 .b8 data[{}];", size))));
  const auto global = module.global<char[]>("data");
  const CUdeviceptr address = global.address();
  const cumod::Stream stream = gpu.stream();
  cumod::Batch batch(gpu);
  std::vector<char> values(size, 1);
  std::vector<char> result;
  const int steps = size > 100'000 ? 4 : 100;
  const auto timed = [&](const std::function<void()>& step) {
    return [&, step] { return time_steps(steps, stream.native(), step); };
  };
  auto times =
      measure_alternating(7, {timed([&] { check(cuMemcpyHtoDAsync(address, values.data(), size, stream.native())); }),
                              timed([&] { global.write(values, stream); }),
                              timed([&] { ++values.back(), batch.write(global, values), batch.submit(stream); })});
  require(global.read() == values, "the written global");
  report("Write " + size_text, "cuMemcpyHtoDAsync", times[0].done, times[1].done);
  report("Write " + size_text + " through Batch", "cuMemcpyHtoDAsync", times[0].done, times[2].done);
  const auto read_with_driver = [&] {
    result = std::vector<char>(size);
    check(cuMemcpyDtoHAsync(result.data(), address, size, stream.native()));
    check(cuStreamSynchronize(stream.native()));
  };
  const auto by_batch = [&] {
    const auto pending = batch.read(global);
    batch.submit(stream);
    result = pending.get();
  };
  times =
      measure_alternating(7, {timed(read_with_driver), timed([&] { result = global.read(stream); }), timed(by_batch)});
  by_batch();
  require(result == values, "the read global");
  report("Read " + size_text, "cuMemcpyDtoHAsync", times[0].done, times[1].done);
  report("Read " + size_text + " through Batch", "cuMemcpyDtoHAsync", times[0].done, times[2].done);
}

}  // namespace

void run_globals(const cumod::Context& gpu) {
  for (const bool constant : {true, false}) {
    for (const int stride : {1, 2}) {
      Globals<16> set(gpu, constant, stride);
      set.compare_writes(fmt::format("Write 32 {} globals, {}, then launch", constant ? "constant" : "device",
                                     stride == 1 ? "neighbours" : "apart"));
      if (!constant && stride == 2) set.compare_reads("Read 32 globals");
    }
    if (constant) Globals<1>(gpu, true, 2).compare_writes("Write 32 scattered 4-byte constants, then launch");
    // The runtime's copy of the module lasts, and the checksum adds one word of each space.
    const std::array<unsigned, 16> zeros{};
    runtime_baseline::write_async(constant, 0, &zeros, sizeof zeros, nullptr);
  }
}

void run_global_sizes(const cumod::Context& gpu) {
  for (const std::size_t size_bytes : {4U, 16U << 10U, 1U << 20U, 64U << 20U}) compare_size(gpu, size_bytes);
}

}  // namespace bench
