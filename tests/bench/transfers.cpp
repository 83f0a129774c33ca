// Writes and reads of pageable memory.
#include <spdlog/fmt/fmt.h>

#include "bench/measure.hpp"

namespace bench {
namespace {

constexpr std::size_t min_large_bytes = 128 << 20;

void compare_transfers(const cumod::Context& gpu, std::size_t size_bytes) {
  const auto buffer = gpu.allocate<char>(size_bytes);
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, size_bytes));
  std::vector<char> source(size_bytes, 1);
  std::vector<char> destination(size_bytes);
  const bool is_large = size_bytes >= min_large_bytes;
  const int step_count = static_cast<int>(std::clamp<std::size_t>((8 << 20) / size_bytes, 1, 50));
  const auto compare = [&](const char* work, const char* baseline, const std::function<void()>& with_driver,
                           const std::function<void()>& with_cumod, Target target) {
    const auto times = measure_alternating(is_large ? 5 : 21,
                                           {[&] { return time_steps(step_count, nullptr, with_driver); },
                                            [&] { return time_steps(step_count, nullptr, with_cumod); }},
                                           1);
    report(fmt::format("{} {}", work, format_size(size_bytes)), baseline, times[0].done, times[1].done, target);
  };
  const Target same_time{Target::at_most, 1.1};
  const Target target = is_large ? Target{Target::faster, 3} : same_time;
  for (std::size_t index = 0; index < size_bytes; index += 4093) source[index] = static_cast<char>(index);
  compare(
      "Write", "cuMemcpyHtoD", [&] { check(cuMemcpyHtoD(address, source.data(), size_bytes)); },
      [&] { buffer.write(source); }, target);
  compare(
      "Read", "cuMemcpyDtoH", [&] { check(cuMemcpyDtoH(destination.data(), address, size_bytes)); },
      [&] { buffer.read_into(destination); }, target);
  std::ranges::fill(destination, 0);
  buffer.read_into(destination);
  require(destination == source, "the bytes that were written and read");
  if (size_bytes <= min_large_bytes) {
    const auto download_with_driver = [&] {
      std::vector<char> values(size_bytes);
      check(cuMemcpyDtoH(values.data(), address, size_bytes));
      destination = std::move(values);
    };
    compare(
        "download() of", "a vector and cuMemcpyDtoH", download_with_driver, [&] { destination = buffer.download(); },
        same_time);
  }
  check(cuMemFree(address));
}

}  // namespace

void run_transfers(const cumod::Context& gpu) {
  for (const std::size_t size_bytes :
       {4U, 1'000U, 16U << 10U, 64U << 10U, 200'000U, 1U << 20U, 3'000'000U, 16U << 20U, 128U << 20U, 1U << 30U}) {
    compare_transfers(gpu, size_bytes);
  }
}

}  // namespace bench
