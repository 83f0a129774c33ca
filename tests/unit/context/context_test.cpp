#include <thread>

#include "driver/driver.hpp"
#include "unit/fixture.hpp"

namespace {

using cumod::Context;
using fake_driver::count_calls;

TEST_CASE_FIXTURE(FakeDriverFixture, "no call changes the caller's current context, on any thread") {
  const auto use_contexts = [&] {
    std::vector<Context> contexts = Context::partition(0, 2);
    contexts.insert(contexts.end(), {gpu, Context::create(1)});
    for (const Context& context : contexts) {
      context.load(test::get_module_path("basics.fatbin")).kernel("add")({.stream = context.stream()}, 1);
      context.synchronize();
      CHECK(fake_driver::get_current_context() == nullptr);
    }
  };
  use_contexts();
  std::jthread(use_contexts).join();
  CHECK(fake_driver::get_launches().size() == 8);
}

TEST_CASE("partitions get the largest equal shares") {
  const fake_driver::Session session;
  CHECK(Context::partition(0, 2).at(1).multiprocessors() == 64);
  CHECK(Context::partition(0, 3).at(2).multiprocessors() == 40);
  CHECK_ERROR(Context::partition(0, 17), does_not_fit, "17 partitions", "at most 16");
  CHECK_ERROR(Context::partition(0, 0), invalid_argument, "parts is 0");
  CHECK_ERROR(Context::primary(2), no_device, "no GPU 2", "sees 2 GPUs");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a stream or buffer of another context is rejected by name") {
  const Context other = Context::create(0);
  const cumod::Kernel bounded = basics.kernel("bounded");
  CHECK_ERROR(bounded({.stream = other.stream()}, nullptr), wrong_context, other.name(), gpu.name());
  CHECK_ERROR(basics.global<int>("counter").write(1, other.stream()), wrong_context, other.name());
  CHECK_ERROR(bounded({}, other.allocate<int>(2)), wrong_context, "argument 1 (out) is a buffer of 8 bytes",
              other.name());
  CHECK_ERROR(gpu.enable_peer_access(other), unsupported, "cumod::copy");
  CHECK(fake_driver::get_launches().empty());
  bounded({}, Context::partition(0, 2)[0].allocate<int>(1));
  bounded({}, other.load(test::get_module_path("basics.fatbin")).global<int>("shared_total"));
  CHECK(fake_driver::get_launches().size() == 2);
}

TEST_CASE_FIXTURE(FakeDriverFixture,
                  "peer access maps another GPU's buffers, and their release waits for the peer's kernels") {
  const Context other = Context::primary(1);
  std::optional remote = other.allocate<int>(1);
  CHECK_ERROR(basics.kernel("bounded")({}, *remote), wrong_context, "enable_peer_access");
  gpu.enable_peer_access(other);
  gpu.enable_peer_access(other);
  basics.kernel("bounded")({}, *remote);
  CHECK(count_calls("cuCtxEnablePeerAccess") == 1);
  CHECK(count_calls("cuMemPoolSetAccess") == 1);
  fake_driver::set_busy(true);
  remote.reset();
  const int waits = fake_driver::count_waiting_calls();
  other.release_dropped();
  CHECK(fake_driver::count_waiting_calls() > waits);
  CHECK(fake_driver::count_live_objects("memory") == 0);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "globals and buffers copy between GPUs") {
  const auto remote = Context::primary(1).upload(std::array{42});
  cumod::copy(basics.global<int>("bias"), remote);
  CHECK(basics.global<int>("bias").read() == 42);
  CHECK(count_calls("cuStreamWaitEvent") == 2);
}

TEST_CASE("a borrowed context is not destroyed, and is not used after detach") {
  const fake_driver::Session session;
  CUcontext native = fake_driver::create_context(1);
  const Context borrowed = Context::borrow(native);
  CHECK(borrowed.device().target.sm == 86);
  const cumod::Stream stream = borrowed.stream();
  const cumod::Kernel add = borrowed.load(test::get_module_path("basics.fatbin")).kernel("add");
  borrowed.detach();
  fake_driver::destroy_context(native);
  CHECK_ERROR(add({}, 1), context_lost, "detached");
  CHECK(count_calls("cuCtxDestroy") == 0);
  CHECK_ERROR(Context::primary(0).detach(), invalid_argument, "not borrowed");
  CHECK_ERROR(Context::borrow(nullptr), invalid_argument, "null");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a reset primary context is noticed before a stale handle is used or freed") {
  const auto buffer = gpu.allocate<int>(1);
  const cumod::Stream stream = gpu.stream();
  const cumod::Stream green_stream = Context::partition(0, 2)[0].stream();
  const cumod::Kernel add = basics.kernel("add");
  fake_driver::reset_primary(0);
  CHECK_ERROR(add({}, 1), context_lost, "other code reset it");
  const cumod::Kernel fresh = Context::primary(0).load(test::get_module_path("basics.fatbin")).kernel("bounded");
  fresh({}, nullptr);
  CHECK_ERROR(add({}, 1), context_lost, "other code reset it");
  CHECK_ERROR(fresh({}, buffer), context_lost, "reset");
  CHECK_ERROR(green_stream.synchronize(), context_lost, "reset");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a captured graph keeps what was captured, and a read leaves the capture valid") {
  const cumod::Stream stream = gpu.stream();
  const int modules = fake_driver::count_live_objects("module");
  fake_driver::begin_capture(stream.native());
  gpu.load(test::get_module_path("basics.fatbin")).kernel("bounded")({.stream = stream}, gpu.allocate<int>(1));
  const int waits = fake_driver::count_waiting_calls();
  CHECK_ERROR(basics.global<int>("counter").read(stream), capture, "being captured");
  CHECK_ERROR(basics.global<int>("counter").read(), capture, "default stream");
  CHECK_ERROR(gpu.synchronize(), capture, "being captured");
  gpu.release_dropped();
  CHECK(fake_driver::count_waiting_calls() == waits);
  fake_driver::drop_captured_graph();
  gpu.release_dropped();
  CHECK(fake_driver::count_live_objects("module") == modules);
  CHECK(fake_driver::count_live_objects("memory") == 0);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a partition's default stream follows a stream whose capture it had to skip") {
  const Context partition = Context::partition(0, 2)[0];
  const cumod::Module module = partition.load(test::get_module_path("features.fatbin"));
  const cumod::Stream stream = partition.stream();
  const auto values = partition.upload(std::array{0, 0});
  module.kernel("write_late")({.stream = stream}, values, 5, 0);
  fake_driver::begin_capture(stream.native());
  module.kernel("write_late")({}, nullptr, 0, 0);
  fake_driver::drop_captured_graph();
  module.kernel("copy_word")({}, values.slice(1, 1), values);
  {
    const auto scope = partition.push_current();
    cumod::detail::cuda().cuStreamSynchronize(nullptr);
  }
  CHECK(values.download() == std::vector{5, 5});
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a fault is not attributed to a kernel that was synchronized") {
  const cumod::Stream stream = gpu.stream();
  basics.kernel("add")({.stream = stream}, 1);
  SUBCASE("with its stream") { stream.synchronize(); }
  SUBCASE("with the context") { gpu.synchronize(); }
  SUBCASE("by a read in the default stream") { basics.global<int>("counter").read(); }
  basics.global<int>("counter").write(1, stream);
  fake_driver::fail_next("cuCtxSynchronize", CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_ERROR(gpu.synchronize(), context_lost, "(from the fake driver). Every context of this process is lost");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "every sticky error of the driver means context_lost") {
  for (const int result : {226, 700, 721, 810, 911}) {
    fake_driver::fail_next("cuCtxSynchronize", static_cast<CUresult>(result));
    CHECK_ERROR(gpu.synchronize(), context_lost, "Every context of this process is lost");
  }
}

SCENARIO_BODY(load_one) { Context::primary(0).load(test::get_module_path("basics.fatbin")); }

TEST_CASE("the log is quiet unless CUMOD_LOG asks") {
  CHECK(test::run_in_new_process("load_one", {"CUMOD_LOG="}).output.empty());
  CHECK_CONTAINS(test::run_in_new_process("load_one", {"CUMOD_LOG=DEBUG"}).output, "Loaded ");
  CHECK_CONTAINS(test::run_in_new_process("load_one", {"CUMOD_LOG=loud"}).output, "CUMOD_LOG=loud is not a level");
}

}  // namespace
