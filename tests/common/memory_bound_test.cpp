// Dropped resources do not accumulate.
#include <random>

#include "common/fixture.hpp"

namespace {

using cumod::Stream;

constexpr std::size_t slack_bytes = 256 * mebibyte;

struct MemoryMeter : AnyDriver {
  /// Returns the memory that was taken from the device since `reset`.
  std::size_t get_used_bytes() const { return free_bytes - std::min(free_bytes, gpu.free_memory_bytes()); }

  void reset() {
    write_late({}, gpu.allocate<int>(1), 0, 0);
    gpu.release_dropped();
    free_bytes = gpu.free_memory_bytes();
  }

  std::size_t free_bytes = 0;
  std::minstd_rand random{1};
};

TEST_CASE_FIXTURE(MemoryMeter,
                  "buffers of varying size stay within 256 MiB plus twice the peak" * skip_under_sanitizer()) {
  const ForeignStream foreign(gpu);
  const std::array<Stream, 4> streams{gpu.stream(), gpu.stream(), foreign.get(), Stream()};
  enum class Wait { never, for_stream, for_read };
  enum class Allocation { any_stream, stream_ordered, exposed };
  for (const Wait wait : {Wait::never, Wait::for_stream, Wait::for_read}) {
    for (const Allocation allocation : {Allocation::any_stream, Allocation::stream_ordered, Allocation::exposed}) {
      for (const std::size_t stream_count : {1U, 4U}) {
        INFO("wait ", static_cast<int>(wait), ", allocation ", static_cast<int>(allocation), ", streams ",
             stream_count);
        reset();
        std::size_t peak_bytes = 0;
        std::size_t excess_bytes = 0;
        for (std::size_t step = 0; step < 60; ++step) {
          const Stream& stream = streams.at(step % stream_count);
          const auto allocate = [&] {
            const std::size_t count = 1 + random() % (wait == Wait::never ? 60 * mebibyte : 20 * mebibyte);
            return allocation == Allocation::any_stream ? gpu.allocate<int>(count) : gpu.allocate<int>(count, stream);
          };
          const std::array buffers{allocate(), allocate()};
          if (allocation == Allocation::exposed) buffers[0].address();
          write_late({.stream = stream}, buffers[0], 1, 300);
          copy_word({.stream = stream}, buffers[1], buffers[0]);
          if (wait == Wait::for_stream) gpu.synchronize(stream);
          if (wait == Wait::for_read) REQUIRE(buffers[1].read_at(0, 1, stream)[0] == 1);
          peak_bytes = std::max(peak_bytes, buffers[0].size_bytes() + buffers[1].size_bytes());
          const std::size_t used_bytes = get_used_bytes();
          excess_bytes = std::max(excess_bytes, used_bytes - std::min(used_bytes, 2 * peak_bytes));
        }
        CHECK(excess_bytes <= slack_bytes);
      }
    }
  }
}

TEST_CASE_FIXTURE(MemoryMeter,
                  "synchronize keeps at most 256 MiB cached, and release_dropped nothing" * skip_under_sanitizer()) {
  const Stream stream = gpu.stream();
  reset();
  for (const std::size_t size_bytes : {900 * mebibyte, 100 * mebibyte, 700 * mebibyte})
    write_late({.stream = stream}, cumod::Buffer<int>(gpu.allocate<char>(size_bytes, stream)), 1, 1000);
  CHECK(get_used_bytes() > slack_bytes);
  gpu.synchronize();
  CHECK(get_used_bytes() <= slack_bytes);
  write_late({.stream = stream}, gpu.allocate<int>(mebibyte, stream), 1, 1000);
  gpu.release_dropped();
  CHECK(get_used_bytes() < 4 * mebibyte);  // Less than the buffer. The driver has small allocations of its own.
}

TEST_CASE_FIXTURE(MemoryMeter, "surfaces, streams and modules do not accumulate in a loop that never waits" *
                                   skip_under_sanitizer()) {
  const auto out = gpu.allocate<int>(1);
  const auto image = cumod::Image::from_text(test::make_counter_ptx(1, 0, ".visible .global .b8 padding[8000000];"));
  const std::vector<std::pair<std::size_t, std::function<void(const Stream&)>>> steps{
      {32 * mebibyte, [&](const Stream&) { (void)gpu.surface<float>(2048, 1 + random() % 4096).texture(); }},
      {32 * mebibyte, [&](const Stream&) { gpu.surface<float>(2048, 1 + random() % 4096).native(); }},
      {8 * mebibyte, [&](const Stream& stream) { gpu.load(image).kernel("bump")({.stream = stream}); }},
      {8 * mebibyte, [&](const Stream&) { gpu.load(image).native(); }}};
  for (const auto& [peak_bytes, step] : steps) {
    reset();
    std::size_t max_used_bytes = 0;
    for (int index = 0; index < 100; ++index) {
      const Stream stream = gpu.stream();
      write_late({.stream = stream}, out, index, 100);
      step(stream);
      max_used_bytes = std::max(max_used_bytes, get_used_bytes());
    }
    CHECK(max_used_bytes <= slack_bytes + 2 * peak_bytes);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a buffer that does not fit beside dropped ones is allocated after their release" *
                                 skip_under_sanitizer()) {
  const Stream stream = gpu.stream();
  gpu.release_dropped();
  const std::size_t count = gpu.free_memory_bytes() / sizeof(int) / 5 * 3;
  for (int round = 0; round < 3; ++round) {
    const auto buffer = gpu.allocate<int>(count);
    write_late({.stream = stream}, buffer, round, 1000);
    if (round == 1) buffer.address();
    if (round == 2) CHECK_ERROR(gpu.allocate<int>(count, stream), out_of_memory, "are free");
    if (round == 2) CHECK(buffer.read_at(0, 1, stream)[0] == round);
  }
  CHECK_ERROR(gpu.allocate<char>(2 * gpu.device().memory_bytes), out_of_memory, "are free");
  gpu.release_dropped();
}

}  // namespace
