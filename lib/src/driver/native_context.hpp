#pragma once

#include <atomic>
#include <utility>

#include "driver/driver.hpp"

namespace cumod::detail {

/// A driver context. Its `cuCtxGetId` distinguishes it from a later context with the same handle.
class NativeContext {
 public:
  /// `parent` is the primary context of a green context, which is invalid once its parent is.
  NativeContext(CUcontext handle, std::string name, const NativeContext* parent);
  NativeContext(const NativeContext&) = delete;
  NativeContext& operator=(const NativeContext&) = delete;

  CUcontext get_handle() const { return handle_; }
  const std::string& get_name() const { return name_; }
  bool is_same_context(const NativeContext& other) const { return id_ == other.id_; }
  bool shares_memory_with(const NativeContext& other) const { return root_->id_ == other.root_->id_; }

  /// Returns false after a reset or detach, at exit and in a forked child. Then no handle of the context may be used.
  bool is_alive() const noexcept {
    unsigned long long id = 0;
    return !detached_.load(std::memory_order_relaxed) &&
           driver_.cuCtxGetId.call_unchecked(root_->handle_, &id) == CUDA_SUCCESS && id == root_->id_;
  }

  /// Throws `context_lost`.
  void check_alive() const {
    if (!is_alive()) throw_context_lost();
  }

  void mark_detached() { detached_ = true; }

  /// Returns `cuda()` without its initialization guard.
  const Driver& get_driver() const { return driver_; }

 private:
  [[noreturn, gnu::cold]] void throw_context_lost() const;

  const Driver& driver_ = cuda();
  CUcontext handle_;
  unsigned long long id_ = 0;
  const NativeContext* root_;
  std::atomic<bool> detached_ = false;
  std::string name_;
};

// NOLINTBEGIN(bugprone-exception-escape): cuda() cannot throw once a context exists.

/// Makes a context current for its lifetime. Throws `context_lost`.
class ContextScope {
 public:
  /// Without `make_current`, it only checks that the context is alive.
  explicit ContextScope(const NativeContext& context, bool make_current = true) {
    context.check_alive();
    if (!make_current) return;
    CUcontext current = nullptr;
    context.get_driver().cuCtxGetCurrent(&current);
    if (current == context.get_handle()) return;
    context.get_driver().cuCtxPushCurrent(context.get_handle());
    pushed_ = true;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) cuda().cuCtxPopCurrent.call_unchecked(&popped);
  }

 private:
  bool pushed_ = false;
};

/// Allows calls that allocate or wait, which would otherwise invalidate a stream capture anywhere in the process.
class RelaxedCapture {
 public:
  /// It fails only where every following driver call fails too.
  RelaxedCapture() noexcept { cuda().cuThreadExchangeStreamCaptureMode.call_unchecked(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cuda().cuThreadExchangeStreamCaptureMode.call_unchecked(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Combines `ContextScope` and `RelaxedCapture`, for all driver calls that do not queue work.
class RelaxedCaptureContextScope {
 public:
  explicit RelaxedCaptureContextScope(const NativeContext& context) : context_(context) {}

 private:
  ContextScope context_;
  RelaxedCapture relaxed_;
};

/// Owns an object of a context that the driver destroys without waiting. `Destroy` is a member of `Driver`.
template <class Handle, auto Destroy>
class UniqueHandle {
 public:
  UniqueHandle(const NativeContext& context, Handle handle) : context_(context), handle_(handle) {}
  UniqueHandle(const UniqueHandle&) = delete;
  UniqueHandle& operator=(const UniqueHandle&) = delete;
  ~UniqueHandle() {
    if (context_.is_alive()) (cuda().*Destroy).call_unchecked(handle_);
  }

  Handle get() const { return handle_; }

 private:
  const NativeContext& context_;
  Handle handle_;
};

// NOLINTEND(bugprone-exception-escape)

/// An event of the current context.
struct NativeEvent : UniqueHandle<CUevent, &Driver::cuEventDestroy> {
  explicit NativeEvent(const NativeContext& context, unsigned flags = CU_EVENT_DISABLE_TIMING)
      : UniqueHandle(context, call_for_result(cuda().cuEventCreate, flags)) {}
};

/// A stream of the current context.
struct NativeStream : UniqueHandle<CUstream, &Driver::cuStreamDestroy> {
  NativeStream(const NativeContext& context, unsigned flags, int priority = 0)
      : UniqueHandle(context, call_for_result(cuda().cuStreamCreateWithPriority, flags, priority)) {}

  /// Whether the driver orders it with the legacy default stream. In a green context it never does.
  bool is_blocking() const {
    unsigned flags = 0;
    cuda().cuStreamGetFlags(get(), &flags);
    return (flags & CU_STREAM_NON_BLOCKING) == 0;
  }
};

/// Calls `cuEventQuery` or `cuStreamQuery`, and returns whether the work has completed.
template <class Query, class Handle>
bool is_done(const Query& entry_point, Handle handle) {
  const CUresult result = entry_point.call_unchecked(handle);
  if (result != CUDA_ERROR_NOT_READY) entry_point.check(result);
  return result == CUDA_SUCCESS;
}

/// Records `event` in `stream`. If that fails, as for a stream of another context, it synchronizes `stream` instead.
inline void record_or_synchronize(CUevent event, CUstream stream, const Driver& driver = cuda()) noexcept {
  if (driver.cuEventRecord.call_unchecked(event, stream) == CUDA_SUCCESS) [[likely]] {
    return;
  }
  const RelaxedCapture relaxed;
  driver.cuStreamSynchronize.call_unchecked(stream);
}

/// Returns whether `stream` is being captured, or is the legacy default stream while a blocking stream is.
bool is_capturing(CUstream stream);

}  // namespace cumod::detail
