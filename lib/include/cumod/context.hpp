#pragma once

#include <cuda.h>

#include <functional>
#include <string>
#include <vector>

#include <cumod/buffer.hpp>
#include <cumod/export.hpp>
#include <cumod/graph.hpp>
#include <cumod/load.hpp>
#include <cumod/pinned_buffer.hpp>
#include <cumod/statistics.hpp>
#include <cumod/tensor_map.hpp>
#include <cumod/texture.hpp>

namespace cumod {

namespace detail {
class ContextState;
}

class CurrentContextScope;

/// The properties of a GPU.
struct DeviceInfo {
  int ordinal = 0;
  std::string name;
  Target target;
  int multiprocessors = 0;
  std::size_t memory_bytes = 0;
  std::size_t max_shared_bytes = 0;  ///< Static and dynamic together, per block.
};

/// A `CUlimit` of a context.
enum class Limit {
  heap_bytes,        ///< For `malloc` in kernels. Set it before the first such kernel runs.
  stack_bytes,       ///< Per thread.
  printf_bytes,      ///< Set it before the first kernel that prints runs.
  pending_launches,  ///< Of child kernels. cumod raises it as launches need, and never lowers it.
};

/// A CUDA context. It is thread-safe, but a green context may be used by one thread at a time. No call changes the
/// caller's current context. Every object created from a context keeps it alive; only its destruction waits for the
/// GPU.
class CUMOD_EXPORT Context : public detail::Handle<detail::ContextState> {
 public:
  /// Returns the number of GPUs, or 0 without a driver.
  static int device_count();

  /// Returns the primary context of GPU `device`, which the CUDA runtime uses. Throws `no_driver` or `no_device`.
  static Context primary(int device = 0);
  /// Creates a context with its own address space on GPU `device`. Throws like `primary`, and `out_of_memory`.
  static Context create(int device = 0);
  /// Creates `parts` green contexts with equal, disjoint shares of the SMs of GPU `device`. They share the primary
  /// context's memory. Throws like `primary`, and `does_not_fit` if there are too few SMs.
  static std::vector<Context> partition(int device, int parts);
  /// Wraps `native`, which the application still owns. Call `detach` before destroying it. Throws `invalid_argument` if
  /// `native` is null.
  static Context borrow(CUcontext native);

  /// Blocks until cumod's work in a borrowed context has completed, releases dropped resources, and ends all use of the
  /// context: its handles then throw `context_lost`. Throws `invalid_argument` unless it is borrowed, and `capture`.
  void detach() const;

  /// Returns the `CUcontext`, which this handle keeps alive.
  CUcontext native() const;
  /// Returns the properties of the GPU.
  const DeviceInfo& device() const;
  /// Returns the name that error messages use for this context.
  const std::string& name() const;
  /// Returns the number of SMs available to this context: the device's, or a green context's share.
  int multiprocessors() const;
  /// Returns the device's free memory, from `cuMemGetInfo`. Memory that cumod has cached is not free.
  std::size_t free_memory_bytes() const;
  /// Returns the counts of this context's batches and the size of its memory pool. Does not block.
  [[nodiscard]] ContextStatistics get_statistics() const;

  /// Validates `input`, compiles and links it with `options` as needed, and loads it. Blocks for the context's running
  /// kernels. Throws `io`, `invalid_image`, `incompatible_image`, `compile_failed`, `link_failed` or `out_of_memory`.
  Module load(const Input& input, const CompileOptions& options = {}) const;

  /// Loads `inputs`, which it prepares on all cores, and blocks like `load`. Returns a module or an error for each
  /// input, in order.
  std::vector<LoadResult> load_all(const std::vector<Input>& inputs, const LoadOptions& options = {}) const;

  /// Converts each element of `inputs` to an `Input`, and calls the overload above.
  template <std::ranges::range Range>
  std::vector<LoadResult> load_all(const Range& inputs, const LoadOptions& options = {}) const {
    return load_all(std::vector<Input>(std::ranges::begin(inputs), std::ranges::end(inputs)), options);
  }

  /// Links relocatable `inputs` into one module, in which they share functions and variables. Blocks and throws like
  /// `load`.
  Module link(const std::vector<Input>& inputs, const CompileOptions& options = {}) const;

  /// Allocates `count` elements with undefined content, which every stream may use at once. Blocks for earlier work
  /// while dropped buffers hold too much memory. Throws `out_of_memory`.
  template <class T>
  Buffer<T> allocate(std::size_t count) const {
    return Buffer<T>(allocate_elements(count, sizeof(T), nullptr));
  }

  /// Allocates `count` elements in the order of `stream`: only work that is ordered after this call may use the buffer.
  /// It reuses memory that earlier work in `stream` still uses, so the host need not wait. Under capture, the graph
  /// keeps the buffer.
  template <class T>
  Buffer<T> allocate(std::size_t count, const Stream& stream) const {
    return Buffer<T>(allocate_elements(count, sizeof(T), &stream));
  }

  /// Allocates `count` elements of page-locked host memory with undefined content. It is slow, so allocate once and
  /// reuse. Throws `out_of_memory`.
  template <class T>
  PinnedBuffer<T> allocate_pinned(std::size_t count) const {
    return PinnedBuffer<T>(allocate_pinned_elements(count, sizeof(T)));
  }

  /// Allocates a buffer in the order of `stream`, and writes `values` to it there.
  template <std::ranges::contiguous_range Range>
  auto upload(const Range& values, const Stream& stream = {}) const {
    auto buffer = allocate<std::ranges::range_value_t<Range>>(std::ranges::size(values), stream);
    buffer.write(values, stream);
    return buffer;
  }

  /// Returns a buffer over `count` elements of the application's memory at `address`. `owner` is held until the last
  /// handle is gone and no queued work can access the memory. Throws `invalid_argument` unless the whole range is
  /// allocated, and `wrong_context` unless kernels of this context can access it.
  template <class T>
  Buffer<T> view(CUdeviceptr address, std::size_t count, std::shared_ptr<const void> owner = nullptr) const {
    return Buffer<T>(view_elements(address, count, sizeof(T), std::move(owner)));
  }
  /// Takes the address as `pointer`.
  template <class T>
  Buffer<T> view(T* pointer, std::size_t count, std::shared_ptr<const void> owner = nullptr) const {
    return view<T>(std::bit_cast<CUdeviceptr>(pointer), count, std::move(owner));
  }
  /// `pointer` is both the address and the owner.
  template <class T>
  Buffer<std::remove_extent_t<T>> view(const std::shared_ptr<T>& pointer, std::size_t count) const {
    return view(pointer.get(), count, pointer);
  }

  /// Allocates a CUDA array of `width` x `height` texels with undefined content. A `Texel` is a float or an integer, or
  /// 2 or 4 of them in a `std::array` or a type like `float4`. Throws `does_not_fit` or `out_of_memory`.
  template <class Texel>
  Surface surface(std::size_t width, std::size_t height) const {
    return make_surface(detail::get_texel_format<Texel>(), width, height);
  }

  /// Allocates a surface, writes `texels` to it in the legacy default stream, and returns its texture for `sampling`.
  /// Throws like `surface`, and `invalid_argument` unless there are `width` x `height` texels.
  template <std::ranges::contiguous_range Range>
  Texture texture(const Range& texels, std::size_t width, std::size_t height, const Sampling& sampling = {}) const {
    const Surface array = surface<std::ranges::range_value_t<Range>>(width, height);
    array.write(texels);
    return array.texture(sampling);
  }

  /// Encodes a tiled tensor map for the tensor at the start of `buffer`, which is a buffer or a global. Does not block.
  /// Throws `invalid_argument` with the constraint that `options` violate, `wrong_context`, or `unsupported` before
  /// sm_90.
  template <std::derived_from<Memory> BufferType>
  TensorMap create_tensor_map(const BufferType& buffer, const TensorMapOptions& options) const {
    return encode_tensor_map(buffer, detail::get_argument_type<BufferType>(), options);
  }

  /// Creates a stream, which by default is ordered with the legacy default stream. Blocks only while 256 dropped
  /// streams still have pending work.
  Stream stream(const StreamOptions& options = {}) const;

  /// Calls `function` once, with this context current, and returns the work that it queues in the capturing stream that
  /// it receives. That work does not run now. The stream exists as long as the graph. Throws what `function` throws,
  /// and `capture` if `function` makes a call that stream capture does not allow.
  [[nodiscard]] Graph capture(const std::function<void(CUstream stream)>& function) const;

  /// Records an event on `stream`. Does not block.
  Event record(const Stream& stream = {}, const EventOptions& options = {}) const;
  /// Makes `stream` wait for `event`, which may be of any context. Does not block.
  void wait(const Event& event, const Stream& stream = {}) const;

  /// Blocks until the context is idle, releases dropped resources, and keeps at most 256 MiB of device memory cached.
  /// Throws `capture` during a stream capture, `context_lost` after a fault, and `child_launch_failed`.
  void synchronize() const;
  /// Blocks until `stream` is idle, and throws like `synchronize()`.
  void synchronize(const Stream& stream) const;
  /// Blocks until `stream` is idle or until `timeout` elapses, and returns whether it is idle. Throws like
  /// `synchronize()`.
  [[nodiscard]] bool wait_for(std::chrono::duration<double> timeout, const Stream& stream = {}) const;

  /// Releases all dropped resources and all cached memory now. If there is any, it waits for running kernels.
  void release_dropped() const;

  /// Makes this context current on the calling thread until the result is destroyed, for the application's own driver
  /// calls. Throws `context_lost`.
  [[nodiscard]] CurrentContextScope push_current() const;

  /// Lets kernels of this context use buffers and globals of `other`. Throws `unsupported` if the hardware cannot.
  void enable_peer_access(const Context& other) const;

  /// Returns the value of `which`, from `cuCtxGetLimit`. Green contexts share their limits with the primary context.
  std::size_t limit(Limit which) const;
  /// Sets `which` to `value`, and may block for running kernels. Throws `invalid_argument` or `out_of_memory`.
  void set_limit(Limit which, std::size_t value) const;

  /// Returns whether both handles refer to the same `CUcontext`.
  bool operator==(const Context& other) const;

 private:
  Memory allocate_elements(std::size_t count, std::size_t element_bytes, const Stream* stream) const;
  Memory allocate_pinned_elements(std::size_t count, std::size_t element_bytes) const;
  Memory view_elements(CUdeviceptr address, std::size_t count, std::size_t element_bytes,
                       std::shared_ptr<const void> owner) const;
  TensorMap encode_tensor_map(const Memory& memory, detail::ArgumentType pointer_type,
                              const TensorMapOptions& options) const;
  Surface make_surface(const detail::TexelFormat& format, std::size_t width, std::size_t height) const;
};

/// Keeps a context alive and current, and restores the previous one. Destroy it on the thread that created it.
class CUMOD_EXPORT CurrentContextScope {
 public:
  CurrentContextScope(const CurrentContextScope&) = delete;
  CurrentContextScope& operator=(const CurrentContextScope&) = delete;
  ~CurrentContextScope();

 private:
  friend class Context;
  explicit CurrentContextScope(Context context);

  Context context_;
};

}  // namespace cumod
