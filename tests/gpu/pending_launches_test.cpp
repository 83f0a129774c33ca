#include <chrono>
#include <numeric>
#include <random>

#include "gpu/fixture.hpp"

namespace {

using cumod::Limit;

constexpr std::size_t default_limit = 2048;
constexpr unsigned tree_depth = 14;
constexpr unsigned tree_size = 32'767;

/// The modules of modules/tests/device_launches.cu, with the limit on pending launches reset to its default.
struct DeviceLaunches {
  DeviceLaunches() { reset_limit(); }
  DeviceLaunches(const DeviceLaunches&) = delete;
  DeviceLaunches& operator=(const DeviceLaunches&) = delete;
  ~DeviceLaunches() { reset_limit(); }

  void reset_limit() const { gpu.set_limit(Limit::pending_launches, default_limit); }
  cumod::Module load(const char* file) const { return gpu.load(test::get_module_path(file)); }
  cumod::Buffer<unsigned> make_zeros(std::size_t count) const { return gpu.upload(std::vector<unsigned>(count)); }

  cumod::Context gpu = Gpu::get_shared_context();
  cumod::Module module = load("device_launches.fatbin");
};

unsigned read_counter(const cumod::Module& module, const char* name) { return module.global<unsigned>(name).read(); }

/// Counts the elements that differ from their index plus 1.
std::size_t count_wrong_marks(const cumod::Buffer<unsigned>& marks) {
  unsigned expected = 0;
  return static_cast<std::size_t>(
      std::ranges::count_if(marks.download(), [&](unsigned mark) { return mark != ++expected; }));
}

std::vector<unsigned> make_expected_hashes(std::size_t thread_count, unsigned child_count) {
  unsigned hash = 0;
  for (unsigned value = 1; value <= child_count; ++value) hash = hash * 31 + value;
  std::vector<unsigned> hashes(thread_count, hash);
  return hashes;
}

TEST_CASE_FIXTURE(DeviceLaunches,
                  "64 threads launch 10,000 children each at the default limit" * skip_under_sanitizer()) {
  const auto marks = make_zeros(640'000);
  module.kernel("launch_in_loop")({.block = 64}, marks, 10'000U, false);
  CHECK(count_wrong_marks(marks) == 0);
  CHECK(read_counter(module, "error_count") == 0);
  CHECK(gpu.limit(Limit::pending_launches) == default_limit);
}

TEST_CASE_FIXTURE(DeviceLaunches, "retried launches keep stream order in every input format" * skip_under_sanitizer()) {
  std::vector files{"device_launches.fatbin", "device_launches_per_thread.ptx", "device_launches_units.fatbin",
                    "device_launches_lto.o", "libdevice_launches.so"};
  if (gpu.device().target.sm == 90) files.push_back("device_launches_units_90.cubin");
  for (const std::string file : files) {
    CAPTURE(file);
    const cumod::Module parents = load(file.c_str());
    const auto hashes = make_zeros(64);
    parents.kernel("launch_in_order")({.grid = 2, .block = 32}, hashes, 200U);
    CHECK(hashes.download() == make_expected_hashes(64, 200));
    CHECK(read_counter(parents, "error_count") == 0);
    CHECK(gpu.limit(Limit::pending_launches) == default_limit);
  }
}

TEST_CASE_FIXTURE(DeviceLaunches, "device-side events keep their order past the limit" * skip_under_sanitizer()) {
  const auto hashes = make_zeros(32);
  module.kernel("launch_with_events")({.block = 32}, hashes, 500U);
  CHECK(hashes.download() == make_expected_hashes(32, 500));
  CHECK(read_counter(module, "error_count") == 0);
}

TEST_CASE_FIXTURE(DeviceLaunches, "device-side copies are retried past the limit" * skip_under_sanitizer()) {
  std::vector<unsigned> values(64 * 200);
  std::iota(values.begin(), values.end(), 1U);
  const auto copies = make_zeros(values.size());
  module.kernel("copy_in_loop")({.block = 64}, copies, gpu.upload(values), 200U);
  CHECK(count_wrong_marks(copies) == 0);
  CHECK(read_counter(module, "error_count") == 0);
}

TEST_CASE_FIXTURE(DeviceLaunches, "retried launches keep 4,000 bytes of arguments" * skip_under_sanitizer()) {
  module.kernel("launch_large_arguments")({.grid = 4, .block = 64}, 40U);
  CHECK(read_counter(module, "run_count") == 256 * 40);
  CHECK(read_counter(module, "error_count") == 0);
}

TEST_CASE_FIXTURE(DeviceLaunches, "a retry preserves the parent's earlier error" * skip_under_sanitizer()) {
  const auto errors = gpu.allocate<int>(2 * 64);
  module.kernel("launch_after_error")({.block = 64}, errors, 200U);
  const std::vector<int> actual = errors.download();
  CHECK(actual[0] != 0);
  CHECK(actual == std::vector<int>(actual.size(), actual[0]));
  CHECK(read_counter(module, "run_count") == 64 * 200);
}

TEST_CASE_FIXTURE(DeviceLaunches, "cudaLaunchDevice is retried, and its errors are reported" * skip_under_sanitizer()) {
  const cumod::Module parents = load("parameter_buffers.fatbin");
  const auto marks = make_zeros(64 * 200);
  parents.kernel("launch_in_loop")({.block = 64}, marks, 200U, 1U);
  CHECK(count_wrong_marks(marks) == 0);
  parents.kernel("launch_in_loop")({.block = 3}, marks, 1U, 2048U);
  CHECK_ERROR(gpu.synchronize(), child_launch_failed, "3 child launches", "cudaErrorInvalidConfiguration");
}

TEST_CASE_FIXTURE(DeviceLaunches, "a thread may hold more buffers than are staged" * skip_under_sanitizer()) {
  const auto marks = make_zeros(200);
  load("parameter_buffers.fatbin").kernel("launch_after_allocation")({}, marks);
  CHECK(count_wrong_marks(marks) == 0);
}

TEST_CASE_FIXTURE(DeviceLaunches, "a binary tree of 32,767 kernels runs completely" * skip_under_sanitizer()) {
  for (const cumod::Module& parents : {module, load("device_launches_linked.fatbin")}) {
    reset_limit();
    parents.kernel("recurse")({}, tree_depth);
    CHECK(read_counter(parents, "run_count") == tree_size);
  }
}

TEST_CASE_FIXTURE(DeviceLaunches, "recursion runs on a device that is almost full" * skip_under_sanitizer()) {
  const auto run_count = module.global<unsigned>("run_count");
  module.kernel("recurse")({.children = 1}, 0);  // The driver allocates the kernel's stack at its first launch.
  gpu.release_dropped();
  {
    const auto allocation = gpu.allocate<char>(gpu.free_memory_bytes() - (std::size_t{512} << 20U));
    module.kernel("recurse")({}, 10);
    CHECK(run_count.read() == 1 + 2047);
    CHECK(gpu.limit(Limit::pending_launches) < 65'536);
  }
  gpu.release_dropped();
}

TEST_CASE_FIXTURE(DeviceLaunches, "a recursive quicksort sorts 200,000 values" * skip_under_sanitizer()) {
  std::vector<unsigned> values(200'000);
  std::ranges::generate(values, std::minstd_rand());
  const auto sorted = gpu.upload(values);
  module.kernel("quicksort")({}, sorted, static_cast<int>(values.size()));
  std::ranges::sort(values);
  CHECK((sorted.download() == values));
}

TEST_CASE_FIXTURE(DeviceLaunches, "a prelinked parent runs 32,000 children" * skip_under_sanitizer()) {
  const auto marks = make_zeros(32'000);
  load("device_launches_linked.fatbin").kernel("launch_in_loop")({.block = 32}, marks, 1000U, true);
  CHECK(count_wrong_marks(marks) == 0);
}

TEST_CASE_FIXTURE(DeviceLaunches, "parents in 16 streams run all their children" * skip_under_sanitizer()) {
  std::vector<cumod::Stream> streams(16);
  std::ranges::generate(streams, [&] { return gpu.stream(); });
  for (const cumod::Module& parents : {module, load("device_launches_linked.fatbin")}) {
    reset_limit();
    for (const cumod::Stream& stream : streams)
      parents.kernel("launch_tails")({.block = 32, .stream = stream, .children = 4096}, 128U);
    CHECK(read_counter(parents, "run_count") == 16 * 4096);
    for (const cumod::Stream& stream : streams) parents.kernel("recurse")({.stream = stream}, tree_depth);
    CHECK(read_counter(parents, "run_count") == 16 * (4096 + tree_size));
  }
}

TEST_CASE_FIXTURE(DeviceLaunches, "launches are retried in a batch in a green context" * skip_under_sanitizer(90)) {
  const cumod::Context green = cumod::Context::partition(0, 4).front();
  const cumod::Module parents = green.load(test::get_module_path("device_launches.fatbin"));
  const auto hashes = green.upload(std::vector<unsigned>(64));
  cumod::Batch batch(green);
  batch.launch(parents.kernel("launch_in_order"), {.block = 64}, hashes, 200U);
  batch.launch(parents.kernel("ping"), {}, 5);
  batch.submit(green.stream());
  CHECK(hashes.download() == make_expected_hashes(64, 200));
  CHECK(read_counter(parents, "run_count") == 6);
}

TEST_CASE_FIXTURE(DeviceLaunches, "a retry timeout reports a sufficient Launch::children, and retries resume" *
                                      skip_under_sanitizer()) {
  const auto run_count = module.global<unsigned>("run_count");
  module.kernel("launch_tails")({.block = 64}, 100U);
  std::string message;
  try {
    gpu.synchronize();
  } catch (const cumod::Error& error) {
    CHECK(error.code() == cumod::ErrorCode::child_launch_failed);
    message = error.what();
  }
  const unsigned dropped_count = 6400 - run_count.read();
  CHECK_CONTAINS(message, fmt::format("refused {} child launches", dropped_count));
  CHECK_CONTAINS(message, fmt::format("Launch::children = {}", default_limit + dropped_count));

  const auto marks = make_zeros(64 * 200);
  module.kernel("launch_in_loop")({.block = 64}, marks, 200U, true);
  CHECK(count_wrong_marks(marks) == 0);

  run_count.write(0);
  module.kernel("launch_tails")({.block = 64, .children = default_limit + dropped_count}, 100U);
  CHECK(run_count.read() == 6400);
}

TEST_CASE_FIXTURE(DeviceLaunches,
                  "a child that outlasts the deadlock timeout loses no launch" * skip_under_sanitizer()) {
  module.kernel("launch_behind_slow_child")({}, 5500U, 3000U);
  CHECK(read_counter(module, "run_count") == 3000);
}

TEST_CASE_FIXTURE(DeviceLaunches, "a parent of 1,048,576 threads ends within 10 s" * skip_under_sanitizer()) {
  const auto start = std::chrono::steady_clock::now();
  module.kernel("launch_once")({.grid = 4096, .block = 256});
  std::string message;
  try {
    gpu.synchronize();
  } catch (const cumod::Error& error) {
    message = error.what();
  }
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(10));
  const unsigned dropped_count = 1'048'576 - read_counter(module, "run_count");
  CHECK(message.empty() == (dropped_count == 0));
  if (dropped_count != 0) CHECK_CONTAINS(message, fmt::format("refused {} child launches", dropped_count));
}

TEST_CASE_FIXTURE(DeviceLaunches, "a limit that the driver clamps is read back" * skip_under_sanitizer()) {
  const test::Log log;
  const cumod::Module prelinked = load("device_launches_linked.fatbin");
  CHECK_ERROR(prelinked.kernel("launch_once")({.children = 1'000'000}), does_not_fit, "Launch::children is 1000000",
              "at most");
  CHECK(gpu.limit(Limit::pending_launches) == default_limit);
  module.kernel("launch_once")({.children = 1'000'000});
  CHECK(read_counter(module, "run_count") == 1);
  CHECK(log.count(fmt::format("from 2000000 to {}", gpu.limit(Limit::pending_launches))) == 1);
}

}  // namespace
