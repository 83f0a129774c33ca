#pragma once

#include <cudaTypedefs.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include <cumod/image.hpp>

#include "driver/entry_points.hpp"
#include "fake_driver/fake_driver.hpp"
#include "fake_driver/graphs.hpp"
#include "fake_driver/operations.hpp"

namespace fake_driver {

template <class Pointer>
using Handler = std::function<std::remove_pointer_t<Pointer>>;

/// What each entry point does beyond being recorded. A call of an empty handler fails the test.
struct Handlers {
#define FAKE_DRIVER_DECLARE(name, since) Handler<PFN_##name##_v##since> name;
  CUMOD_ENTRY_POINTS(FAKE_DRIVER_DECLARE)
#undef FAKE_DRIVER_DECLARE
};

struct Object {
  std::string kind;
  std::uintptr_t owner = 0;  ///< The context or module that it ends with.
  int device = 0;
  unsigned long long id = 0;
  unsigned flags = 0;
  // Memory.
  std::size_t size_bytes = 0;
  std::shared_ptr<void> storage{};
  std::uintptr_t pool = 0;
  // Pools.
  std::size_t used_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::map<unsigned long long, std::size_t> stream_freed_bytes{};
  // Streams and events.
  std::uintptr_t context = 0;  ///< Unlike `owner`, possibly a green context.
  int priority = 0;
  bool is_capturing = false;
  std::vector<OperationPointer> frontier{};
  std::vector<CUgraphNode> captured_dependencies{};
  // Graphs.
  GraphContent graph{};
  // Modules and functions.
  std::optional<cumod::Code> code{};
  const cumod::KernelInfo* kernel = nullptr;
  std::string symbol{};
  std::map<std::string, std::uintptr_t> members{};
  std::map<int, std::size_t> settings{};
};

struct State {
  std::recursive_mutex mutex;
  Handlers handlers;
  std::map<std::uintptr_t, Object> objects;
  std::uintptr_t last_handle = 0x1000;
  std::array<std::uintptr_t, 2> primaries{};
  std::array<int, 2> primary_users{};
  /// Not thread_local, which would be gone when the handles in a program's statics end.
  std::map<pthread_t, std::vector<CUcontext>> context_stacks;

  std::map<std::string, int> calls;
  std::vector<std::string> violations;
  std::vector<Launched> launches;
  std::string last_image;

  std::map<std::string, CUresult> failures;
  int calls_before_failure = -1;
  CUresult counted_failure = CUDA_SUCCESS;
  std::string failed_call;
  std::size_t capacity = 0;
  bool busy = false;
  bool has_memory_pools = true;
  bool emulates_bump = false;

  std::map<std::uint64_t, OperationPointer> pending;  ///< By sequence number.
  std::map<std::uintptr_t, Object> default_streams;   ///< By context, like the next.
  std::map<std::uintptr_t, std::vector<OperationPointer>> destroyed_blocking_work;
  int blocking_wait_count = 0;

  cuuint64_t capture_count = 0;
  CUstream capturing = nullptr;
  CUgraph captured_graph = nullptr;
  std::map<std::uintptr_t, std::shared_ptr<void>> user_objects;
  std::vector<std::shared_ptr<void>> graph_objects;  ///< Of the graphs from `end_capture`.
  std::map<CUgraphConditionalHandle, bool> conditions;
};

State& get_state();
/// Counts what `get_costs` reports.
inline thread_local Costs thread_costs;
std::vector<CUcontext>& get_context_stack();
bool is_current_on_another_thread(CUcontext context);

template <class Handle>
std::uintptr_t to_key(Handle handle) {
  return std::bit_cast<std::uintptr_t>(handle);
}

/// The object, or a dummy after noting that the handle is stale.
Object& find_object(std::uintptr_t handle, std::string_view kind);
/// The current context, or for a green one its primary.
std::uintptr_t get_current_owner();
std::uintptr_t add_object(Object object);
CUresult remove_object(std::uintptr_t handle, std::string_view kind);
/// Like `remove`, and notes a violation if queued work uses the object. No release waits for that work.
CUresult release_object(std::uintptr_t handle, std::string_view kind);
void remove_owned_by(std::uintptr_t owner);

template <class Handle>
CUresult create_object(Handle* handle, const char* kind) {
  *handle = std::bit_cast<Handle>(add_object({kind, get_current_owner()}));
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult set_output(T* into, Value value) {
  *into = static_cast<T>(value);
  return CUDA_SUCCESS;
}

/// Returns the address of zeroed memory, which is also its handle.
std::uintptr_t allocate(const char* kind, std::uintptr_t owner, std::size_t size_bytes);
/// Returns the range as a pointer, or null after noting a violation.
void* access_memory(CUdeviceptr address, std::size_t size_bytes);
bool is_memory_exhausted();

Launched describe_node(const CUDA_KERNEL_NODE_PARAMS& node);
/// Returns the module of `launch`, and its arguments that may be addresses.
std::vector<std::uintptr_t> list_accessed(const Launched& launch);
const cumod::KernelInfo& get_kernel_info(CUfunction function);
std::size_t get_function_attribute(CUfunction function, CUfunction_attribute which);

void add_context_handlers(Handlers& on);
void add_stream_handlers(Handlers& on);
void add_memory_handlers(Handlers& on);
void add_module_handlers(Handlers& on);
void add_graph_handlers(Handlers& on);
void add_launch_handlers(Handlers& on);
void add_tensor_map_handlers(Handlers& on);

}  // namespace fake_driver
