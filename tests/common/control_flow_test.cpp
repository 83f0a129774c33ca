#include "common/fixture.hpp"

namespace {

struct ControlFlowFixture : AnyDriver {
  /// Returns the change of `member` since the fixture was created.
  std::uint64_t count_since_start(std::uint64_t cumod::ContextStatistics::*member) const {
    return gpu.get_statistics().*member - initial_statistics.*member;
  }

  /// Records a loop that decrements `remaining`, and also `countdown`, in each pass.
  cumod::Pending<std::int64_t> record_loop(
      std::int64_t max_iterations, const std::function<void()>& more = [] {}) {
    return batch.repeat_while(remaining, max_iterations, [&] {
      batch.launch(decrement, {}, remaining);
      batch.launch(decrement, {}, countdown);
      more();
    });
  }

  int count_executed_passes() const { return -countdown.download(stream)[0]; }

  cumod::Module sequence = gpu.load(test::get_module_path("sequence.fatbin"));
  cumod::Kernel decrement = sequence.kernel("decrement");
  cumod::Buffer<int> remaining = gpu.upload(std::array{5});
  cumod::Buffer<int> countdown = gpu.upload(std::array{0});
  cumod::Stream stream = gpu.stream();
  cumod::Batch batch{gpu};
  cumod::ContextStatistics initial_statistics = gpu.get_statistics();
};

/// A graph that the application captures and launches with driver calls.
class ApplicationGraph {
 public:
  ApplicationGraph(const cumod::Context& gpu, const std::function<void(CUstream)>& enqueue) : gpu_(gpu), stream_(gpu) {
    const auto scope = gpu.push_current();
    CUgraph graph = nullptr;
    cuda().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    enqueue(stream_.get());
    cuda().cuStreamEndCapture(stream_.get(), &graph);
    cuda().cuGraphInstantiateWithFlags(&executable_, graph, 0);
    cuda().cuGraphDestroy(graph);
  }
  ApplicationGraph(const ApplicationGraph&) = delete;
  ApplicationGraph& operator=(const ApplicationGraph&) = delete;
  ~ApplicationGraph() {
    cuda().cuGraphExecDestroy.call_unchecked(executable_);
    gpu_.release_dropped();
  }

  void launch_and_wait() const {
    gpu_.synchronize();
    cuda().cuGraphLaunch(executable_, stream_.get());
    gpu_.synchronize(stream_.get());
  }

 private:
  cumod::Context gpu_;
  ForeignStream stream_;
  CUgraphExec executable_ = nullptr;
};

TEST_CASE_FIXTURE(ControlFlowFixture, "a loop ends at its condition or its maximum, and is one graph that is patched") {
  for (const auto& [initial_value, max_iterations, expected] :
       {std::tuple(5, 100, 5), {0, 100, 0}, {-1, 7, 7}, {5, 0, 0}, {3, 3, 3}}) {
    batch.write(remaining, std::array{initial_value});
    batch.fill(countdown, 0);
    const auto pass_count = record_loop(max_iterations);
    batch.submit(stream);
    CHECK(pass_count.get() == expected);
    CHECK(count_executed_passes() == expected);
  }
  CHECK(count_since_start(&cumod::ContextStatistics::graph_build_count) == 1);
  CHECK(count_since_start(&cumod::ContextStatistics::graph_replay_count) == 5);
}

TEST_CASE_FIXTURE(ControlFlowFixture, "the pass count of a nested body is the sum over the outer passes") {
  const auto inner_condition = gpu.upload(std::array{1});
  cumod::Pending<std::int64_t> inner_count;
  cumod::Pending<std::int64_t> if_count;
  const auto outer_count = record_loop(100, [&] {
    inner_count = batch.repeat_while(inner_condition, 3, [] {});
    if_count = batch.run_if(remaining, [&] { batch.launch(decrement, {}, countdown); });
  });
  batch.submit(stream);
  CHECK(outer_count.get() == 5);
  CHECK(inner_count.get() == 15);
  CHECK(if_count.get() == 4);
  CHECK(count_executed_passes() == 9);
}

TEST_CASE_FIXTURE(ControlFlowFixture,
                  "an invalid body is rejected when it is recorded, and leaves the batch unchanged") {
  batch.launch(decrement, {}, countdown);
  cumod::Pending<std::int64_t> discarded;
  CHECK_ERROR(record_loop(3,
                          [&] {
                            discarded = batch.run_if(remaining, [] {});
                            batch.read(sequence.global("device_00"));
                          }),
              invalid_argument, "Cannot read device_00 in ", "inside repeat_while");
  CHECK_ERROR(batch.run_if(remaining, [&] { batch.read(countdown); }), invalid_argument, "run_if");
  CHECK_ERROR(record_loop(-1), invalid_argument, "max_iterations is -1");
  CHECK_ERROR(record_loop(1, [&] { batch.submit(); }), invalid_argument, "Batch::submit");
  CHECK_ERROR(record_loop(1, [&] { batch.clear(); }), invalid_argument, "Batch::clear");
  CHECK_ERROR(batch.run_if(gpu.allocate<int>(2), [] {}), invalid_argument, "one aligned int", "8 bytes");
  CHECK(batch.size() == 1);
  batch.submit(stream);
  CHECK(count_executed_passes() == 1);
  CHECK_ERROR(discarded.get(), invalid_argument, "discarded");
}

TEST_CASE_FIXTURE(ControlFlowFixture, "branches that access the same bytes are rejected by name") {
  const cumod::Buffer<int> words(sequence.global("device_01"));
  const auto write_in_branches = [&](std::size_t stride) {
    batch.run_concurrently(3, [&](std::size_t index) { batch.fill(words.slice(index * stride, 4), 1); });
  };
  CHECK_ERROR(write_in_branches(3), invalid_argument, "branch 0 writes 4 bytes at offset 12 of device_01 in ",
              "branch 1 also writes");
  const auto copy_or_write = [&](std::size_t index) {
    index == 0 ? batch.copy(countdown, remaining) : batch.write(remaining, std::array{1});
  };
  CHECK_ERROR(batch.run_concurrently(2, copy_or_write), invalid_argument, "branch 1 writes", "branch 0 reads");
  CHECK(batch.size() == 0);
  write_in_branches(4);
  CHECK(batch.size() == 4);
  batch.submit(stream);
  CHECK(words.read_at(10, 3, stream) == std::vector{1, 1, 0});
}

TEST_CASE_FIXTURE(ControlFlowFixture, "a body with a parent runs with host-side conditions" * skip_under_sanitizer()) {
  const cumod::Module parents = gpu.load(test::get_module_path("dynamic_parallelism.fatbin"));
  const auto launch_parent = [&] { batch.launch(parents.kernel("each_launches"), {.block = 2}); };
  const auto pass_count = record_loop(100, [&] { batch.run_concurrently(2, [&](std::size_t) { launch_parent(); }); });
  const ApplicationGraph graph(
      gpu, [&](CUstream capturing) { CHECK_ERROR(batch.submit(capturing), capture, "dynamic parallelism parent"); });
  graph.launch_and_wait();
  CHECK(count_executed_passes() == 0);
  batch.submit(stream);
  CHECK(pass_count.get() == 5);
  CHECK(count_executed_passes() == 5);
  if (CUMOD_NEEDS_GPU) CHECK(parents.global<unsigned>("child_run_count").read() == 20);
}

TEST_CASE_FIXTURE(ControlFlowFixture, "control flow under stream capture is replayed with the application's graph") {
  const auto constants =
      std::array{sequence.global<unsigned[]>("constant_00"), sequence.global<unsigned[]>("constant_20")};
  const auto between = sequence.global<unsigned[]>("constant_10");
  const auto large = gpu.allocate<int>(100'000);
  const cumod::Graph inner = gpu.capture([&](CUstream capturing) { decrement({.stream = capturing}, countdown); });
  cumod::Pending<std::int64_t> pass_count;
  const ApplicationGraph graph(gpu, [&](CUstream capturing) {
    batch.write(remaining, std::array{3});
    pass_count = record_loop(100, [&] {
      batch.launch(inner);
      batch.run_concurrently(2, [&](std::size_t index) { batch.fill(constants.at(index), 7U); });
      batch.write(large, std::vector(large.size(), 9));
    });
    batch.launch(decrement, {}, countdown);
    batch.submit(capturing);
  });
  CHECK(count_executed_passes() == 0);
  CHECK_ERROR(pass_count.get(), capture, "under stream capture");
  for (int replay = 1; replay <= 3; ++replay) {
    large.write(std::vector(large.size(), 0));  // Reuses all staging memory that the graph does not own.
    constants[1].fill(0);
    between.fill(static_cast<unsigned>(replay));
    graph.launch_and_wait();
    CHECK(count_executed_passes() == 7 * replay);
    CHECK(constants[1].read() == std::vector(16, 7U));
    CHECK(between.read() == std::vector(16, static_cast<unsigned>(replay)));
    CHECK((large.download() == std::vector(large.size(), 9)));
  }
}

TEST_CASE_FIXTURE(ControlFlowFixture, "a captured graph runs between launches whose arguments change") {
  const auto words = gpu.upload(std::array{0, 0});
  const cumod::Graph graph =
      gpu.capture([&](CUstream capturing) { launch_natively(decrement.native(), capturing, words.address()); });
  for (int step = 1; step <= 30; ++step) {
    batch.launch(write_late, {}, words, 10 * step, 0);
    batch.launch(graph);
    batch.launch(copy_word, {}, words.slice(1, 1), words);
    const auto result = batch.read_at(words, 1, 1);
    batch.submit(stream);
    REQUIRE(result.get()[0] == 10 * step - 1);
  }
  CHECK(count_since_start(&cumod::ContextStatistics::graph_build_count) == 1);
  CHECK_ERROR(cumod::Batch(cumod::Context::partition(0, 2)[0]).launch(graph), wrong_context, gpu.name());
}

TEST_CASE_FIXTURE(ControlFlowFixture, "a captured graph that contains a loop can be launched in a loop") {
  const auto outer_condition = gpu.upload(std::array{1});
  const cumod::Graph graph = gpu.capture([&](CUstream capturing) {
    batch.write(remaining, std::array{2});
    record_loop(100);
    batch.submit(capturing);
  });
  const auto pass_count = batch.repeat_while(outer_condition, 3, [&] { batch.launch(graph); });
  batch.submit(stream);
  CHECK(pass_count.get() == 3);
  CHECK(count_executed_passes() == 6);
}

TEST_CASE_FIXTURE(ControlFlowFixture, "a graph retains its buffers, also for an executable of its native handle") {
  auto source = gpu.upload(std::array{7});
  cumod::Graph graph = gpu.capture([&](CUstream capturing) { copy_word({.stream = capturing}, countdown, source); });
  source = {};
  gpu.release_dropped();
  batch.launch(graph);
  batch.submit(stream);
  CHECK(countdown.download(stream)[0] == 7);

  CUgraphExec executable = nullptr;
  const auto scope = gpu.push_current();
  cuda().cuGraphInstantiateWithFlags(&executable, std::exchange(graph, {}).native(), 0);
  countdown.fill(0, stream);
  gpu.release_dropped();
  cuda().cuGraphLaunch(executable, stream.native());
  CHECK(countdown.download(stream)[0] == 7);
  cuda().cuGraphExecDestroy(executable);
  gpu.release_dropped();
}

TEST_CASE_FIXTURE(ControlFlowFixture, "an exception from the captured function ends the capture") {
  CHECK_ERROR(gpu.capture([&](CUstream capturing) { countdown.download(capturing); }), capture, "read a value");
  CHECK_NOTHROW(gpu.synchronize());
}

TEST_CASE_FIXTURE(ControlFlowFixture, "a small read returns every value, also one that equals the polled sentinel") {
  const auto bytes = gpu.allocate<unsigned char>(3);
  for (int value = 0; value < 256; ++value) {
    const std::vector<unsigned char> expected{1, static_cast<unsigned char>(value), 2};
    bytes.write(expected, stream);
    REQUIRE(bytes.download(stream) == expected);
  }
}

}  // namespace
