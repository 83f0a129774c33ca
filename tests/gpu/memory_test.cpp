// Memory and stream behavior that the fake driver does not model.
#include <malloc.h>

#include <fstream>
#include <random>

#include "common/fixture.hpp"

namespace {

std::size_t get_resident_bytes() {
  ::malloc_trim(0);
  std::size_t total_pages = 0;
  std::size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<std::size_t>(::getpagesize());
}

TEST_CASE_FIXTURE(AnyDriver,
                  "host memory does not grow over 1,000,000 steps without synchronization" * skip_under_sanitizer()) {
  const cumod::Stream stream = gpu.stream();
  std::minstd_rand random(1);
  const auto run_steps = [&](int step_count) {
    for (int step = 0; step < step_count; ++step) {
      const std::size_t count = 1 + random() % 100'000;
      const auto buffer = step % 2 == 0 ? gpu.allocate<int>(count, stream) : gpu.allocate<int>(count);
      if (step % 16 == 0) buffer.write_at(0, std::array{step}, stream);
      if (step % 16 == 1) buffer.address();
      if (step % 1000 == 0) copy_word({.stream = gpu.stream()}, buffer, buffer);
      copy_word({.stream = stream}, buffer, buffer);
    }
    return ::mallinfo2().uordblks;
  };
  const std::size_t heap_bytes = run_steps(50'000);
  CHECK(run_steps(1'000'000) <= heap_bytes + 4 * mebibyte);
  gpu.synchronize();
}

TEST_CASE_FIXTURE(AnyDriver, "Pending objects retain at most 256 MiB of pinned memory" * skip_under_sanitizer()) {
  const auto buffer = gpu.allocate<int>(256 * mebibyte);
  buffer.fill(3);
  gpu.release_dropped();
  const std::size_t resident_bytes = get_resident_bytes();
  {
    cumod::Batch batch(gpu);
    std::vector<cumod::Pending<std::vector<int>>> values;
    for (int index = 0; index < 100'000; ++index) {
      values.push_back(batch.read_at(buffer, 0, 1));
      batch.submit();
    }
    values.push_back(batch.read(buffer));
    batch.submit();
    CHECK(values.front().get() == std::vector{3});
    CHECK(values.back().get().back() == 3);
  }
  CHECK(get_resident_bytes() <= resident_bytes + 256 * mebibyte);
}

TEST_CASE_FIXTURE(AnyDriver, "allocations do not use the device's default memory pool") {
  CUmemoryPool default_pool = nullptr;
  REQUIRE(DRIVER(cuDeviceGetDefaultMemPool)(&default_pool, 0) == CUDA_SUCCESS);
  const auto buffer = gpu.allocate<int>(mebibyte, gpu.stream());
  CUmemoryPool buffer_pool = nullptr;
  REQUIRE(DRIVER(cuPointerGetAttribute)(&buffer_pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, buffer.address()) ==
          CUDA_SUCCESS);
  CHECK(buffer_pool != nullptr);
  CHECK(buffer_pool != default_pool);
  for (const auto attribute : {CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT}) {
    cuuint64_t value = 1;
    cuda().cuMemPoolGetAttribute(default_pool, attribute, &value);
    CHECK(value == 0);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a stream has the requested priority") {
  for (const int kind : {0, 2}) {
    const cumod::Stream stream = create_context(kind).stream({.priority = 1});
    int priority = 0;
    REQUIRE(DRIVER(cuStreamGetPriority)(stream.native(), &priority) == CUDA_SUCCESS);
    CHECK(priority == -1);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "allocations do not block on running kernels" * skip_under_sanitizer()) {
  const auto out = gpu.allocate<int>(1);
  const cumod::Stream stream = gpu.stream();
  std::minstd_rand random(1);
  gpu.release_dropped();
  write_late({.stream = stream}, out, 1, 4 * long_microseconds);
  const cumod::Event kernel_end = stream.record();
  const auto unordered_buffer = gpu.allocate<int>(mebibyte);
  for (int step = 0; step < 100; ++step)
    write_late({.stream = stream}, gpu.allocate<int>(1 + random() % (50 * mebibyte), stream), 1, 0);
  CHECK_FALSE(kernel_end.done());
  gpu.synchronize();
}

TEST_CASE_FIXTURE(AnyDriver, "destroying a context frees its memory pool" * skip_under_sanitizer()) {
  gpu.release_dropped();
  const std::size_t free_bytes = gpu.free_memory_bytes();
  cumod::Context::create(0).allocate<char>(1024 * mebibyte).fill(1);
  CHECK(gpu.free_memory_bytes() + 64 * mebibyte >= free_bytes);
}

}  // namespace
