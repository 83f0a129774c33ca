#include "fake_driver/state.hpp"

#include <doctest/doctest.h>

#include <numeric>

#include "support/no_destructor.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace fake_driver {
namespace {

using cumod::detail::contains;
using cumod::detail::get_environment_variable;

/// Calls whose failure a program can do nothing about.
bool is_release_call(std::string_view name) {
  return contains(name, "Destroy") || contains(name, "Free") || contains(name, "Unload") || contains(name, "Release") ||
         contains(name, "Pop") || contains(name, "GetError") || contains(name, "Exchange") ||
         contains(name, "EndCapture") || name == "cuCtxGetId";
}

template <auto Member, class Pointer>
struct Thunk;

template <auto Member, class... Parameters>
struct Thunk<Member, CUresult (*)(Parameters...)> {
  static inline const char* name = nullptr;

  static CUresult call(Parameters... arguments) {
    State& all = get_state();
    const cumod::detail::ScopeExit uncount([before = thread_costs] { thread_costs = before; });
    const std::scoped_lock lock(all.mutex);
    ++all.calls[name];
    if (auto failure = all.failures.extract(name)) return failure.mapped();
    if (all.calls_before_failure >= 0 && !is_release_call(name) && all.calls_before_failure-- == 0) {
      all.failed_call = name;
      return all.counted_failure;
    }
    const auto& handler = all.handlers.*Member;
    if (handler) return handler(arguments...);
    all.violations.push_back(std::string(name) + " has no handler");
    return CUDA_ERROR_NOT_SUPPORTED;
  }

  static void* address(const char* entry_point) {
    name = entry_point;
    return reinterpret_cast<void*>(&call);
  }
};

template <class Action>
auto call_locked(Action action) {
  const std::scoped_lock lock(get_state().mutex);
  return action(get_state());
}

}  // namespace

State& get_state() {
  static State& instance = []() -> State& {
    static const cumod::detail::NoDestructor<State> storage;
    add_context_handlers(storage->handlers);
    add_stream_handlers(storage->handlers);
    add_memory_handlers(storage->handlers);
    add_module_handlers(storage->handlers);
    add_graph_handlers(storage->handlers);
    add_launch_handlers(storage->handlers);
    add_tensor_map_handlers(storage->handlers);
    return *storage;
  }();
  return instance;
}

std::vector<CUcontext>& get_context_stack() { return get_state().context_stacks[::pthread_self()]; }

bool is_current_on_another_thread(CUcontext context) {
  return std::ranges::any_of(get_state().context_stacks, [&](const auto& entry) {
    return entry.first != ::pthread_self() && !entry.second.empty() && entry.second.back() == context;
  });
}

Object& find_object(std::uintptr_t handle, std::string_view kind) {
  const auto found = get_state().objects.find(handle);
  if (found != get_state().objects.end() && found->second.kind == kind) return found->second;
  get_state().violations.push_back(std::string(kind) + " was used after its end");
  static const cumod::detail::NoDestructor<Object> dummy;
  return *dummy;
}

std::uintptr_t get_current_owner() {
  const std::uintptr_t current = to_key(get_current_context());
  const std::uintptr_t primary = find_object(current, "context").owner;
  return primary != 0 ? primary : current;
}

std::uintptr_t add_object(Object object) {
  object.id = ++get_state().last_handle;
  const std::uintptr_t handle = object.storage ? to_key(object.storage.get()) : get_state().last_handle;
  get_state().objects.emplace(handle, std::move(object));
  return handle;
}

void remove_owned_by(std::uintptr_t owner) {
  std::vector<std::uintptr_t> owned;
  for (const auto& [handle, object] : get_state().objects) {
    if (object.owner == owner) owned.push_back(handle);
  }
  for (const std::uintptr_t handle : owned) remove_object(handle, std::string(get_state().objects.at(handle).kind));
}

CUresult remove_object(std::uintptr_t handle, std::string_view kind) {
  find_object(handle, kind);
  if (kind == "module" || kind == "context" || kind == "graph template") remove_owned_by(handle);
  get_state().objects.erase(handle);
  return CUDA_SUCCESS;
}

CUresult release_object(std::uintptr_t handle, std::string_view kind) {
  check_not_in_use(handle, std::max<std::size_t>(find_object(handle, kind).size_bytes, 1), kind);
  return remove_object(handle, kind);
}

Session::Session() {
  call_locked([](State& all) {
    all.calls.clear();
    all.launches.clear();
    all.failures.clear();
    all.violations.clear();
    all.calls_before_failure = -1;
    all.capacity = 0;
    all.busy = false;
    all.has_memory_pools = true;
    all.emulates_bump = false;
  });
}

Session::~Session() {
  const std::string problems = call_locked([](State& all) {
    std::vector<std::string> found = all.violations;
    for (const auto& [handle, object] : all.objects) {
      if (handle != all.primaries[0] && handle != all.primaries[1]) found.push_back("a " + object.kind + " leaked");
    }
    if (all.primary_users != std::array{0, 0}) found.emplace_back("a primary context is still retained");
    if (!get_context_stack().empty()) found.emplace_back("a context is still current");
    return cumod::detail::join_list(found);
  });
  CHECK(problems == std::string());
}

int count_calls(const std::string& entry_point) {
  return call_locked([&](State& all) { return all.calls[entry_point]; });
}

int count_all_calls() {
  return call_locked([](State& all) {
    return std::accumulate(all.calls.begin(), all.calls.end(), 0,
                           [](int sum, const auto& entry) { return sum + entry.second; });
  });
}

int count_waiting_calls() {
  int sum = 0;
  for (const char* name : {"cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleUnload", "cuMemFree",
                           "cuMemFreeHost", "cuArrayDestroy", "cuCtxSynchronize"}) {
    sum += count_calls(name);
  }
  return sum + call_locked([](State& all) { return all.blocking_wait_count; });
}

std::vector<Launched> get_launches() {
  return call_locked([](State& all) { return all.launches; });
}
std::string get_last_image() {
  return call_locked([](State& all) { return all.last_image; });
}
std::string get_failed_call() {
  return call_locked([](State& all) { return all.failed_call; });
}

int count_live_objects(const std::string& kind) {
  return call_locked([&](State& all) {
    return static_cast<int>(std::ranges::count(all.objects, kind, [](const auto& entry) { return entry.second.kind; }));
  });
}

void fail_next(const std::string& entry_point, CUresult result) {
  call_locked([&](State& all) { all.failures[entry_point] = result; });
}

void fail_after(int skipped, CUresult result) {
  call_locked([&](State& all) {
    all.calls_before_failure = skipped;
    all.counted_failure = result;
    all.failed_call.clear();
  });
}

void set_memory_bytes(std::size_t capacity) {
  call_locked([&](State& all) { all.capacity = capacity; });
}
void set_busy(bool busy) {
  call_locked([&](State& all) { all.busy = busy; });
}

void emulate_bump() {
  call_locked([](State& all) { all.emulates_bump = true; });
}

void disable_memory_pools() {
  call_locked([](State& all) { all.has_memory_pools = false; });
}

std::size_t get_pinned_bytes() {
  return call_locked([](State& all) {
    std::size_t size_bytes = 0;
    for (const auto& [handle, object] : all.objects) size_bytes += object.kind == "pinned" ? object.size_bytes : 0;
    return size_bytes;
  });
}

int get_stream_priority(CUstream stream) {
  return call_locked([&](State&) { return resolve_stream(stream).priority; });
}

void reset_primary(int device) {
  call_locked([&](State& all) {
    const std::uintptr_t primary = all.primaries.at(static_cast<std::size_t>(device));
    discard_operations(primary);
    remove_owned_by(primary);
    all.objects.at(primary).id = 0;
  });
}

CUcontext get_current_context() {
  return call_locked([](State&) { return get_context_stack().empty() ? nullptr : get_context_stack().back(); });
}

CUcontext create_context(int device) {
  return call_locked([&](State&) { return std::bit_cast<CUcontext>(add_object({"context", 0, device})); });
}

void destroy_context(CUcontext context) {
  call_locked([&](State&) {
    discard_operations(to_key(context));
    remove_object(to_key(context), "context");
  });
}

void begin_capture(CUstream stream) {
  call_locked([&](State& all) { all.handlers.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL); });
}

void end_capture() {
  call_locked([](State& all) {
    const std::uintptr_t graph = to_key(end_current_capture());
    if (graph == 0) return;
    std::ranges::move(find_object(graph, "graph template").graph.user_objects, std::back_inserter(all.graph_objects));
    remove_object(graph, "graph template");
  });
}

void drop_captured_graph() {
  end_capture();
  call_locked([](State& all) { all.graph_objects.clear(); });
}

extern "C" CUresult fake_driver_version(int* version) {
  const std::string chosen = get_environment_variable("FAKE_DRIVER_VERSION");
  if (chosen == "stub") return CUDA_ERROR_STUB_LIBRARY;
  return set_output(version, chosen.empty() ? CUDA_VERSION : std::stoi(chosen));
}

extern "C" void* fake_driver_entry_point(const char* symbol, int version) {
  int present = 0;
  fake_driver_version(&present);
  if (symbol == get_environment_variable("FAKE_DRIVER_ABSENT") || version > present) return nullptr;
#define FAKE_DRIVER_OFFER(name, since) {#name, Thunk<&Handlers::name, PFN_##name##_v##since>::address(#name)},
  static const std::map<std::string_view, void*> addresses{CUMOD_ENTRY_POINTS(FAKE_DRIVER_OFFER)};
#undef FAKE_DRIVER_OFFER
  return addresses.at(symbol);
}

}  // namespace fake_driver
