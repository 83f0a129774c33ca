// Each driver call fails in turn. The session then checks that nothing leaked and no stale handle was used.
#include <set>

#include "support/plugins.hpp"
#include "unit/fixture.hpp"

namespace {

using cumod::Context;
using cumod::Image;

/// `Case` is made while calls work. Its `run` meets a failure and then has to work, and `check` comes after each.
template <class Case>
void fail_each_call(std::size_t min_entry_point_count) {
  std::set<std::string> failed;
  for (const CUresult result : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY}) {
    for (int skipped = 0;; ++skipped) {
      const fake_driver::Session session;
      Case subject;
      fake_driver::fail_after(skipped, result);
      try {
        subject.run();
      } catch (const cumod::Error& error) {
        CHECK_MESSAGE(error.driver_result() == result, std::string(error.what()));
      }
      const std::string call = fake_driver::get_failed_call();
      fake_driver::fail_after(-1, CUDA_SUCCESS);
      if (call.empty()) break;
      failed.insert(call);
      INFO("call ", skipped, ", ", call);
      subject.check(false);
      subject.run();
      subject.check(true);
      CHECK(fake_driver::get_current_context() == nullptr);
    }
  }
  CHECK(failed.size() >= min_entry_point_count);
}

struct Contexts {
  void run() {
    const Context created = made.emplace_back(Context::create(1));
    const Context part = made.emplace_back(Context::partition(0, 2)[1]);
    cumod::copy(part.allocate<int>(1), created.upload(std::array{1}));
    part.enable_peer_access(created);
    part.stream().wait(created.stream().record());
    part.texture(std::array{1.0F}, 1, 1);
    part.synchronize();
  }
  void check(bool /*has_succeeded*/) {
    made.clear();
    CHECK(fake_driver::count_live_objects("memory") + fake_driver::count_live_objects("stream") +
              fake_driver::count_live_objects("array") ==
          0);
  }

  std::vector<Context> made;
};

struct Transferring {
  void run() {
    std::vector<int> values(50'000, ++last_value);
    const auto pinned = gpu.allocate_pinned<int>(values.size());
    const auto buffer = gpu.upload(values, stream);
    gpu.allocate<char>(50 << 20, stream).address();
    gpu.allocate<char>(100 << 20);
    cumod::copy(pinned, buffer, stream);
    buffer.read_into(values, stream);
    REQUIRE(values.back() + pinned[0] == 2 * last_value);
  }
  void check(bool /*has_succeeded*/) const {
    gpu.release_dropped();
    CHECK(fake_driver::get_device_bytes() + fake_driver::get_pinned_bytes() == 0);
  }

  Context gpu = Context::primary(0);
  cumod::Stream stream = gpu.stream();
  int last_value = 0;
};

TEST_CASE("allocations and transfers survive a failure of each call") { fail_each_call<Transferring>(12); }

TEST_CASE("contexts and their resources survive a failure of each call") { fail_each_call<Contexts>(25); }

struct Loading {
  void run() const {
    gpu.load(test::get_module_path("basics_90.cubin")).global<int>("bias").write(1);
    for (const cumod::LoadResult& result : gpu.load_all({test::make_counter_version(0)})) {
      if (result.error) throw cumod::Error(*result.error);
    }
    gpu.link(parent);
  }
  void check(bool /*has_succeeded*/) const {
    gpu.release_dropped();
    CHECK(fake_driver::count_live_objects("module") <= 1);  // cumod's own.
    CHECK(fake_driver::count_live_objects("pinned") == 0);
  }

  Context gpu = Context::primary(0);
  std::vector<cumod::Input> parent{Image::from_source("__global__ void k(int n) { if (n) k<<<1, 1>>>(n - 1); }")};
};

TEST_CASE("loading and linking survive a failure of each call") { fail_each_call<Loading>(10); }

struct Launching {
  void run() {
    const cumod::Kernel stage = basics.kernel("stage");
    stage({.grid = 16, .shared_bytes = 100'000, .cluster = 16, .cooperative = true, .children = 5000}, nullptr, 1);
    ++returned_count;
  }
  void check(bool /*has_succeeded*/) const { CHECK(fake_driver::get_launches().size() == returned_count); }

  std::size_t returned_count = 0;
  cumod::Module basics = Context::primary(0).load(test::get_module_path("basics_90.cubin"));
};

TEST_CASE("launching survives a failure of each call") { fail_each_call<Launching>(8); }

struct BatchWorkload {
  void run() {
    for (int step = 0; step < 12; ++step) {
      batch.clear();
      batch.write(basics.global<int>("bias"), step);
      batch.write(basics.global<int>("counter"), step);
      batch.launch(basics.kernel("add"), {}, step);
      const auto pending = batch.read(basics.global<int>("counter"));
      if (step == 0) batch.write(large, std::vector<int>(large.size()));
      batch.submit(stream);
      REQUIRE(pending.get() == step);
    }
  }
  void check(bool has_succeeded) const {
    // A step that failed may have stopped between its two writes.
    const int bias = basics.global<int>("bias").read();
    const int counter = basics.global<int>("counter").read();
    const bool is_in_first_step = (counter == 7 || counter == 0) && (bias == 3 || bias == 0);
    CHECK((has_succeeded ? bias == 11 && counter == 11 : is_in_first_step || std::abs(bias - counter) <= 1));
  }

  Context gpu = Context::primary(0);
  cumod::Module basics = gpu.load(test::get_module_path("basics_90.cubin"));
  cumod::Buffer<int> large = gpu.allocate<int>(100'000);
  cumod::Stream stream = gpu.stream();
  cumod::Batch batch{gpu};
};

struct ControlFlowWorkload {
  void run() {
    batch.clear();
    const cumod::Graph graph = gpu.capture([&](CUstream stream) { decrement({.stream = stream}, values.slice(1, 1)); });
    batch.write(values, std::array{3, 3, 0});
    const auto pass_count = batch.repeat_while(values.slice(0, 1), 10, [&] {
      batch.run_concurrently(2, [&](std::size_t index) { batch.launch(decrement, {}, values.slice(2 * index, 1)); });
      batch.launch(graph);
    });
    batch.submit();
    REQUIRE(pass_count.get() == 3);
  }
  void check(bool has_succeeded) const { CHECK((!has_succeeded || values.download() == std::vector{0, 0, -3})); }

  Context gpu = Context::primary(0);
  cumod::Kernel decrement = gpu.load(test::get_module_path("sequence.fatbin")).kernel("decrement");
  cumod::Buffer<int> values = gpu.allocate<int>(3);
  cumod::Batch batch{gpu};
};

TEST_CASE("loops, branches and captured graphs survive a failure of each call") {
  fail_each_call<ControlFlowWorkload>(18);
}

TEST_CASE("batches survive a failure of each call") { fail_each_call<BatchWorkload>(18); }

struct Reloading {
  Reloading() {
    plugins.add("plugin", test::make_counter_version(0));
    plugins.on_load("plugin", [](const cumod::Module& module) { module.global<int>("counter").read(); });
    for (const Context& gpu : gpus) {
      kernels.push_back(plugins.kernel(gpu, "plugin", "bump"));
      functions.push_back(kernels.back().native());
      plugins.global<int>(gpu, "plugin", "counter").write(41);
    }
  }
  void run() {
    plugins.add("plugin", test::make_counter_version(1));
    plugins.try_refresh();
  }
  void check(bool has_succeeded) {
    const bool swapped = kernels[0].native() != functions[0];
    CHECK(swapped == (kernels[1].native() != functions[1]));
    CHECK((swapped || !has_succeeded));
    for (const Context& gpu : gpus) CHECK(plugins.global<int>(gpu, "plugin", "counter").read() == 41);
    CHECK(plugins.held_versions().empty());
  }

  test::Log log;  // Takes the warnings about postponed reloads.
  std::array<Context, 2> gpus{Context::primary(0), Context::primary(1)};
  cumod::Registry plugins{cumod::RegistryOptions{.watch = false}};
  std::vector<cumod::Kernel> kernels;
  std::vector<CUfunction> functions;
};

TEST_CASE("a reload is whole or absent after a failure of each call") { fail_each_call<Reloading>(10); }

}  // namespace
