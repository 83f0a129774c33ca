#include "context/graph_user_object.hpp"

#include <dlfcn.h>

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "driver/driver.hpp"
#include "support/locked_singleton.hpp"
#include "support/no_destructor.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {
namespace {

/// A user object is a list of one element, so that its destructor callback can splice it without allocating.
using ObjectList = std::list<std::shared_ptr<const void>>;

struct ReleasedObjects {
  std::mutex mutex;
  ObjectList objects;
  std::atomic<bool> is_empty = true;  ///< Lets allocations skip the mutex.
};

struct Redirections {
  std::map<cuuint64_t, RetainedObjects*> by_capture_id;
};

ReleasedObjects& get_released_objects() {
  static const NoDestructor<ReleasedObjects> released;
  return *released;
}

/// Runs on a thread of the driver, which forbids the driver calls that destroying the object may make.
void release_user_object(void* pointer) {
  const std::unique_ptr<ObjectList> user_object(static_cast<ObjectList*>(pointer));
  ReleasedObjects& released = get_released_objects();
  const std::scoped_lock lock(released.mutex);
  released.objects.splice(released.objects.end(), *user_object);
  released.is_empty = false;
}

/// A graph may outlive a `dlclose` of the library that holds `release_user_object`.
void pin_shared_library() {
  [[maybe_unused]] static const void* const self = [] {
    Dl_info info{};
    ::dladdr(reinterpret_cast<void*>(&release_user_object), &info);
    return ::dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }();
}

}  // namespace

void retain_in_captured_graph(CUstream stream, std::shared_ptr<const void> object) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture_id = 0;
  CUgraph graph = nullptr;
  cuda().cuStreamGetCaptureInfo(stream, &status, &capture_id, &graph, nullptr, nullptr, nullptr);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
  if (const LockedSingleton<Redirections> redirections; redirections->by_capture_id.contains(capture_id))
    return redirections->by_capture_id.at(capture_id)->push_back(std::move(object));
  retain_in_graph(graph, std::move(object));
}

RetainRedirection::RetainRedirection(CUstream stream, RetainedObjects& objects) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuda().cuStreamGetCaptureInfo(stream, &status, &capture_id_, nullptr, nullptr, nullptr, nullptr);
  LockedSingleton<Redirections>()->by_capture_id.emplace(capture_id_, &objects);
}

RetainRedirection::~RetainRedirection() { LockedSingleton<Redirections>()->by_capture_id.erase(capture_id_); }

void retain_in_graph(CUgraph graph, std::shared_ptr<const void> object) {
  pin_shared_library();
  auto user_object = std::make_unique<ObjectList>();
  user_object->push_back(std::move(object));
  CUuserObject handle = call_for_result(cuda().cuUserObjectCreate, user_object.get(), &release_user_object, 1U,
                                        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  const ScopeExit release([&, owned = user_object.release()] { cuda().cuUserObjectRelease.call_unchecked(handle, 1); });
  cuda().cuGraphRetainUserObject(graph, handle, 1, 0);
}

void collect_user_objects() noexcept {
  ReleasedObjects& released = get_released_objects();
  if (released.is_empty) return;
  ObjectList objects;  // Destroyed after the mutex is unlocked, because a destructor may call this function.
  const std::scoped_lock lock(released.mutex);
  objects.swap(released.objects);
  released.is_empty = true;
}

}  // namespace cumod::detail
