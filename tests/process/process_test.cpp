// Process exit, fork and dlclose. These tests are part of the unit and GPU suites, so they run with both drivers.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "support/plugins.hpp"
#include "support/test.hpp"

namespace {

/// Holds one handle of each type that owns a driver resource.
struct HandleSet {
  HandleSet() {
    plugins.add("plugin", test::make_counter_version(0));
    batch.launch(plugins.kernel(gpu, "plugin", "bump"), {});
    batch.read(buffer);
    batch.submit(stream);
  }

  cumod::Context gpu = cumod::Context::primary(0);
  cumod::Event event = cumod::Context::partition(0, 2)[0].stream().record();
  cumod::Stream stream = gpu.stream();
  cumod::Buffer<int> buffer = gpu.upload(std::array{42});
  cumod::Buffer<char> large_buffer = gpu.upload(std::vector<char>(8 << 20));  // Uses the parallel host copy.
  cumod::PinnedBuffer<int> pinned = gpu.allocate_pinned<int>(1);
  cumod::Surface surface = gpu.surface<float>(1, 1);
  cumod::Batch batch{gpu};
  cumod::Registry plugins;
};

/// Constructed before the driver is initialized, and therefore destroyed after the driver has shut down.
std::optional<HandleSet> early_static_handles;

void check_scenario_output(const std::string& scenario, const std::string& expected_output) {
  const test::ProcessResult result = test::run_in_new_process(scenario);
  CHECK(result.status == 0);
  CHECK_CONTAINS(result.output, expected_output);
}

SCENARIO_BODY(handles_at_exit) {
  std::thread([] {
    thread_local const HandleSet worker_thread_handles;
    std::cout << worker_thread_handles.buffer.download()[0] << ' ';
  }).join();
  thread_local const HandleSet main_thread_handles;
  static const HandleSet late_static_handles;
  std::cout << main_thread_handles.buffer.download()[0] << ' ' << late_static_handles.buffer.download()[0] << ' '
            << early_static_handles.emplace().buffer.download()[0];
}

TEST_CASE("handles in static and thread-local objects are destroyed safely at exit") {
  check_scenario_output("handles_at_exit", "42 42 42 42");
}

template <class Action>
void run_in_forked_child(Action action) {
  const pid_t child = ::fork();
  if (child == 0) {
    action();
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  std::cout << "status " << status << '\n';
}

SCENARIO_BODY(fork_before_and_after_first_use) {
  cumod::compile(test::make_counter_version(0), {90});
  run_in_forked_child([] { std::cout << "before: " << HandleSet().buffer.download()[0] << ", "; });
  std::optional<HandleSet> handles(std::in_place);
  run_in_forked_child([&] {
    test::print_error([&] { handles->buffer.download(); });
    test::print_error([&] { cumod::Context::primary(0); });
    test::print_error([&] { handles->plugins.kernel(handles->gpu, "plugin", "bump"); });
    handles.reset();
  });
  std::cout << "parent: " << handles->buffer.download()[0];
}

TEST_CASE("a forked child can use cumod only if the parent has not used the driver") {
  const test::ProcessResult result = test::run_in_new_process("fork_before_and_after_first_use");
  CHECK_CONTAINS(result.output, "before: 42, status 0");
  CHECK_MESSAGE(test::count_occurrences(result.output, "was forked after its parent had used") == 3, result.output);
  CHECK_CONTAINS(result.output, "status 0\nparent: 42");
}

SCENARIO_BODY(repeated_dlopen) {
  for (int iteration = 0; iteration < 3; ++iteration) {
    void* client = ::dlopen(CUMOD_DLOPEN_CLIENT, RTLD_NOW | RTLD_LOCAL);
    if (client == nullptr) throw std::runtime_error(::dlerror());
    std::cout << reinterpret_cast<int (*)(int)>(::dlsym(client, "round_trip"))(iteration) << ' ';
    ::dlclose(client);
  }
  run_in_forked_child([] {});
}

TEST_CASE("a shared library that uses cumod supports repeated dlopen and dlclose") {
  check_scenario_output("repeated_dlopen", "0 1 2 status 0");
}

}  // namespace
