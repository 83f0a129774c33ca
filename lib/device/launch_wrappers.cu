// The launch wrappers. They retry calls of the device runtime while CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT is
// exhausted, and record the launches that fail. At link time __cumod_W_X takes the name __cudaCDP2X, and the device
// runtime's definition of that name becomes __cumod_R_X; see compile/launch_wrappers.cpp.
#include "launch_wrappers.hpp"

using namespace cumod::detail;

extern "C" {

__device__ DeviceLaunchErrors* __cumod_refusals;
__device__ LaunchWrapperConfig __cumod_config;

/// For each staging slot, the lanes whose buffers are in use.
__device__ unsigned __cumod_staging_lanes[max_staging_slot_count];

/// Shared by all waiting threads of the module, so that they time out together.
struct RetryState {
  unsigned success_count;
  unsigned retry_count;
  unsigned long long last_drop_ns;
  unsigned long long last_blocking_launch_ns;  ///< See `note_blocking_launch`.
  unsigned report_count_at_drop;
  unsigned stalled_activity;  ///< The activity at which a wait for a staging slot timed out, plus 1.
};
__device__ volatile RetryState __cumod_retry_state;

__device__ void* __cumod_R_GetParameterBuffer(size_t alignment, size_t size);
__device__ void* __cumod_R_GetParameterBufferV2(void* function, dim3 grid, dim3 block, unsigned shared_bytes);
__device__ cudaError_t __cumod_R_LaunchDevice(void* function, void* buffer, dim3 grid, dim3 block,
                                              unsigned shared_bytes, cudaStream_t stream);
__device__ cudaError_t __cumod_R_LaunchDeviceV2(void* buffer, cudaStream_t stream);

// The driver's functions below the device runtime. Unlike the runtime's, the launch leaves the last error unchanged.
__device__ void* __cuda_syscall_cnpv2GetParameterBufferV2(void* function, dim3 grid, dim3 block, unsigned shared_bytes);
__device__ int __cuda_syscall_cnpv2LaunchDeviceV2(void* buffer, cudaStream_t stream);
__device__ cudaError_t __cuda_syscall_cnpv2SetLastError(cudaError_t error);
}

#define CUMOD_INLINE static __device__ __forceinline__

// Retries.

constexpr unsigned long long ns_per_second = 1'000'000'000;
constexpr unsigned long long deadlock_timeout_ns = 5 * ns_per_second;
constexpr unsigned long long slow_child_timeout_ns = 60 * ns_per_second;
constexpr unsigned min_backoff_ns = 1'000;
constexpr unsigned max_backoff_ns = 1'000'000;

CUMOD_INLINE unsigned long long get_time_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

CUMOD_INLINE void increment(volatile unsigned& counter) { atomicAdd(const_cast<unsigned*>(&counter), 1U); }

/// An exponential back-off that times out when a progress counter stops changing.
class Backoff {
 public:
  /// Sleeps and returns true, or returns false if `progress` has been the same for `timeout_ns`.
  __device__ __forceinline__ bool wait(unsigned progress, unsigned long long timeout_ns) {
    // Ticks of about 1 ms fit one register.
    constexpr unsigned tick_bits = 20;
    const auto now = static_cast<unsigned>(get_time_ns() >> tick_bits);
    if (delay_ns_ == 0 || progress != progress_) progress_ = progress, progress_time_ = now;
    if (now - progress_time_ > timeout_ns >> tick_bits) return false;
    delay_ns_ = min(max(2 * delay_ns_, min_backoff_ns), max_backoff_ns);
#if __CUDA_ARCH__ >= 700
    __nanosleep(delay_ns_);
#else
    for (const unsigned long long end = get_time_ns() + delay_ns_; get_time_ns() < end;) continue;
#endif
    return true;
  }

 private:
  unsigned delay_ns_ = 0;
  unsigned progress_ = 0;
  unsigned progress_time_ = 0;
};

/// Called for a tail launch or a launch of a parent, whose slot may stay in use until a waiting thread proceeds.
CUMOD_INLINE void note_blocking_launch() { __cumod_retry_state.last_blocking_launch_ns = get_time_ns(); }

/// How long no launch of the module may succeed. A deadlock looks like a slow child, but needs blocking launches or
/// waiting blocks on every SM.
CUMOD_INLINE unsigned long long get_retry_timeout_ns() {
  unsigned sm_count;
  asm("mov.u32 %0, %%nsmid;" : "=r"(sm_count));
  const bool may_fill_device = 1ULL * gridDim.x * gridDim.y * gridDim.z >= sm_count;
  const bool has_blocking_launch =
      get_time_ns() < __cumod_retry_state.last_blocking_launch_ns + 2 * deadlock_timeout_ns;
  return may_fill_device || has_blocking_launch ? deadlock_timeout_ns : slow_child_timeout_ns;
}

CUMOD_INLINE volatile DeviceLaunchErrors* get_errors() { return __cumod_refusals; }

/// After one thread has timed out, no thread waits until the host has reported that or drops have ceased.
CUMOD_INLINE bool are_retries_suspended() {
  if (get_errors() == nullptr) return true;
  const unsigned long long last_drop_ns = __cumod_retry_state.last_drop_ns;
  return last_drop_ns != 0 && get_time_ns() < last_drop_ns + deadlock_timeout_ns &&
         __cumod_retry_state.report_count_at_drop == get_errors()->report_count;
}

CUMOD_INLINE void suspend_retries() {
  __cumod_retry_state.report_count_at_drop = get_errors()->report_count;
  __threadfence();
  __cumod_retry_state.last_drop_ns = get_time_ns();
}

CUMOD_INLINE bool is_exhaustion(cudaError_t error) {
  return error == cudaErrorLaunchPendingCountExceeded || error == cudaErrorMemoryAllocation;
}

CUMOD_INLINE cudaError_t record_error(cudaError_t error) {
  if (error == cudaSuccess || get_errors() == nullptr) return error;
  if (is_exhaustion(error)) {
    increment(get_errors()->dropped_count);
  } else {
    get_errors()->last_error = error;
    __threadfence_system();
    increment(get_errors()->error_count);
  }
  return error;
}

/// Repeats `call` while the device runtime's pools are exhausted. A success leaves the thread's last error unchanged.
template <class Call>
CUMOD_INLINE cudaError_t call_with_retries(Call call) {
  const cudaError_t previous_error = cudaGetLastError();
  for (Backoff backoff;; cudaGetLastError()) {
    const cudaError_t error = call();
    if (error == cudaSuccess) {
      increment(__cumod_retry_state.success_count);
      if (!is_exhaustion(previous_error)) __cuda_syscall_cnpv2SetLastError(previous_error);
    }
    if (!is_exhaustion(error)) return error;
    increment(__cumod_retry_state.retry_count);
    if (are_retries_suspended()) {
      __cumod_retry_state.last_drop_ns = get_time_ns();
      return error;
    }
    if (!backoff.wait(__cumod_retry_state.success_count, get_retry_timeout_ns())) {
      suspend_retries();
      return error;
    }
  }
}

// Staging buffers.

/// Precedes each staging buffer.
struct alignas(16) StagingHeader {
  void* function;
  unsigned parameter_bytes;
  unsigned shared_bytes;
  dim3 grid;
  dim3 block;
  unsigned slot_index;
  unsigned lane_mask;
};
static_assert(sizeof(StagingHeader) <= staging_header_bytes);

/// Loads data that only the host writes with one cached 16-byte access.
template <class T>
CUMOD_INLINE T load_read_only(const T& source) {
  static_assert(sizeof(T) == sizeof(uint4) && alignof(T) == alignof(uint4));
  const uint4 words = __ldg(reinterpret_cast<const uint4*>(&source));
  T value;
  memcpy(&value, &words, sizeof value);
  return value;
}

CUMOD_INLINE LaunchWrapperConfig get_config() { return load_read_only(__cumod_config); }

/// Returns an empty bucket if `function` is no child kernel of this module.
CUMOD_INLINE ChildKernelBucket find_child(const LaunchWrapperConfig& config, void* function) {
  if (config.staging_bytes == 0) return {};
  const auto address = reinterpret_cast<std::uint64_t>(function);
  const auto* buckets = reinterpret_cast<const ChildKernelBucket*>(config.staging_address + config.staging_bytes);
  for (unsigned index = hash_kernel_address(address);; ++index) {
    const ChildKernelBucket bucket = load_read_only(buckets[index & ((1U << config.bucket_bits) - 1)]);
    if (bucket.address == address || bucket.address == 0) return bucket;
  }
}

CUMOD_INLINE StagingHeader* get_header(void* buffer) {
  auto* header = reinterpret_cast<StagingHeader*>(static_cast<char*>(buffer) - staging_header_bytes);
  __builtin_assume(__isGlobal(header));
  return header;
}

CUMOD_INLINE bool is_staging_buffer(void* buffer) {
  const LaunchWrapperConfig config = get_config();
  return reinterpret_cast<std::uint64_t>(buffer) - config.staging_address < config.staging_bytes;
}

constexpr unsigned no_slot = ~0U;

/// Claims a staging slot for `lanes`. Returns `no_slot` if the owners of all slots neither launch nor retry, as when
/// a kernel obtains parameter buffers long before it uses them.
CUMOD_INLINE unsigned acquire_slot(unsigned lanes, unsigned slot_bits) {
  constexpr unsigned probes_per_wait = 8;
  constexpr unsigned max_warps_per_sm = 64;
  unsigned sm_index, warp_index;
  asm volatile("mov.u32 %0, %%smid; mov.u32 %1, %%warpid;" : "=r"(sm_index), "=r"(warp_index));
  unsigned hash = sm_index * max_warps_per_sm + warp_index;
  for (Backoff backoff;;) {
#pragma unroll 1
    for (unsigned probe = 0; probe < probes_per_wait; ++probe) {
      hash = hash * 0x9E3779B1U + 1;
      const unsigned index = hash >> (32 - slot_bits);
      if (atomicCAS(&__cumod_staging_lanes[index], 0, lanes) == 0) return index;
    }
    const unsigned activity = __cumod_retry_state.success_count + __cumod_retry_state.retry_count;
    if (__cumod_retry_state.stalled_activity == activity + 1) return no_slot;
    if (!backoff.wait(activity, ns_per_second)) __cumod_retry_state.stalled_activity = activity + 1;
  }
}

/// Returns a staging buffer for `parameter_bytes`, or null. The active lanes share one slot, so that no lane holds a
/// slot while it waits to reconverge with a lane that has none.
CUMOD_INLINE void* acquire_staging_buffer(const LaunchWrapperConfig& config, unsigned parameter_bytes) {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  const unsigned lanes = __activemask();
  const unsigned leader = __ffs(lanes) - 1;
  const unsigned slot_index = __shfl_sync(lanes, lane == leader ? acquire_slot(lanes, config.slot_bits) : 0, leader);
  if (slot_index == no_slot) return nullptr;
  const unsigned offset = (slot_index * staging_lane_count + lane) * config.entry_bytes + staging_header_bytes;
  void* buffer = reinterpret_cast<void*>(config.staging_address + offset);
  StagingHeader* header = get_header(buffer);
  header->parameter_bytes = parameter_bytes;
  header->slot_index = slot_index;
  header->lane_mask = 1U << lane;
  return buffer;
}

/// Must follow a successful launch or a fence, which orders this thread's accesses before those of the next owner.
CUMOD_INLINE void release_staging_buffer(unsigned slot_index, unsigned lane_mask) {
  atomicAnd(&__cumod_staging_lanes[slot_index], ~lane_mask);
}

/// Parameter buffers are 64-byte aligned, so whole 16-byte words can be copied.
CUMOD_INLINE void copy_arguments(void* destination, const void* source, unsigned parameter_bytes) {
  __builtin_assume(__isGlobal(source));
#pragma unroll 2
  for (unsigned index = 0; index * sizeof(uint4) < parameter_bytes; ++index)
    static_cast<uint4*>(destination)[index] = static_cast<const uint4*>(source)[index];
}

// Launches.

CUMOD_INLINE cudaError_t get_allocation_error() {
  const cudaError_t error = cudaPeekAtLastError();
  return error != cudaSuccess ? error : cudaErrorUnknown;
}

/// Records the error if `buffer`, which the device runtime returned, is null.
CUMOD_INLINE void* check_buffer(void* buffer) {
  if (buffer == nullptr) record_error(get_allocation_error());
  return buffer;
}

/// Copies the arguments from `staging_buffer` to a new buffer of `allocate` for each attempt of `launch`.
template <class Allocate, class Launch>
CUMOD_INLINE cudaError_t launch_with_retries(void* staging_buffer, Allocate allocate, Launch launch) {
  const StagingHeader& header = *get_header(staging_buffer);
  const cudaError_t error = call_with_retries([&] {
    void* buffer = allocate(header);
    if (buffer == nullptr) return get_allocation_error();
    copy_arguments(buffer, staging_buffer, header.parameter_bytes);
    return launch(buffer);
  });
  __threadfence();
  release_staging_buffer(header.slot_index, header.lane_mask);
  return record_error(error);
}

extern "C" {

// The slow paths are separate functions, which keeps their registers out of the stack frames of the fast paths.

__device__ __noinline__ void* __cumod_get_unstaged_buffer(void* function, dim3 grid, dim3 block,
                                                          unsigned shared_bytes) {
  return check_buffer(__cumod_R_GetParameterBufferV2(function, grid, block, shared_bytes));
}

__device__ __noinline__ cudaError_t __cumod_launch_slow_path(void* buffer, cudaStream_t stream) {
  if (!is_staging_buffer(buffer)) return record_error(__cumod_R_LaunchDeviceV2(buffer, stream));
  return launch_with_retries(
      buffer,
      [](const StagingHeader& header) {
        return __cumod_R_GetParameterBufferV2(header.function, header.grid, header.block, header.shared_bytes);
      },
      [&](void* parameters) { return __cumod_R_LaunchDeviceV2(parameters, stream); });
}

__device__ void* __cumod_W_GetParameterBufferV2(void* function, dim3 grid, dim3 block, unsigned shared_bytes) {
  const LaunchWrapperConfig config = get_config();
  const ChildKernelBucket child = find_child(config, function);
  if (child.launches_children) note_blocking_launch();
  void* buffer = child.address != 0 ? acquire_staging_buffer(config, child.parameter_bytes) : nullptr;
  if (buffer == nullptr) return __cumod_get_unstaged_buffer(function, grid, block, shared_bytes);
  StagingHeader* header = get_header(buffer);
  header->function = function;
  header->shared_bytes = shared_bytes;
  header->grid = grid;
  header->block = block;
  return buffer;
}

__device__ cudaError_t __cumod_W_LaunchDeviceV2(void* buffer, cudaStream_t stream) {
  if (stream == cudaStreamTailLaunch) note_blocking_launch();
  if (is_staging_buffer(buffer)) {
    const StagingHeader header = *get_header(buffer);
    if (void* parameters =
            __cuda_syscall_cnpv2GetParameterBufferV2(header.function, header.grid, header.block, header.shared_bytes)) {
      copy_arguments(parameters, buffer, header.parameter_bytes);
      if (__cuda_syscall_cnpv2LaunchDeviceV2(parameters, stream) == 0) {
        release_staging_buffer(header.slot_index, header.lane_mask);
        increment(__cumod_retry_state.success_count);
        return cudaSuccess;
      }
    }
  }
  return __cumod_launch_slow_path(buffer, stream);
}

__device__ void* __cumod_W_GetParameterBuffer(size_t alignment, size_t size) {
  const LaunchWrapperConfig config = get_config();
  const bool fits = config.staging_bytes != 0 && size <= config.entry_bytes - staging_header_bytes;
  void* buffer = fits ? acquire_staging_buffer(config, static_cast<unsigned>(size)) : nullptr;
  return buffer != nullptr ? buffer : check_buffer(__cumod_R_GetParameterBuffer(alignment, size));
}

__device__ cudaError_t __cumod_W_LaunchDevice(void* function, void* buffer, dim3 grid, dim3 block,
                                              unsigned shared_bytes, cudaStream_t stream) {
  if (stream == cudaStreamTailLaunch || find_child(get_config(), function).launches_children) note_blocking_launch();
  const auto launch = [&](void* parameters) {
    return __cumod_R_LaunchDevice(function, parameters, grid, block, shared_bytes, stream);
  };
  if (buffer == nullptr) return record_error(call_with_retries([&] { return launch(nullptr); }));
  if (!is_staging_buffer(buffer)) return record_error(launch(buffer));
  return launch_with_retries(
      buffer,
      [](const StagingHeader& header) {
        return __cumod_R_GetParameterBuffer(staging_header_bytes, header.parameter_bytes);
      },
      launch);
}

__device__ cudaError_t __cumod_W_LaunchDeviceV2_ptsz(void* buffer, cudaStream_t stream) {
  return __cumod_W_LaunchDeviceV2(buffer, stream != nullptr ? stream : cudaStreamPerThread);
}

__device__ cudaError_t __cumod_W_LaunchDevice_ptsz(void* function, void* buffer, dim3 grid, dim3 block,
                                                   unsigned shared_bytes, cudaStream_t stream) {
  return __cumod_W_LaunchDevice(function, buffer, grid, block, shared_bytes,
                                stream != nullptr ? stream : cudaStreamPerThread);
}

// Copies, fills and stream operations draw on the same pools as launches. Their other errors are only returned.

#define CUMOD_WRAP(name, parameters, arguments)                                       \
  __device__ cudaError_t __cumod_R_##name parameters;                                 \
  __device__ cudaError_t __cumod_W_##name parameters {                                \
    const auto error = call_with_retries([&] { return __cumod_R_##name arguments; }); \
    return is_exhaustion(error) ? record_error(error) : error;                        \
  }
#define CUMOD_WRAP_BOTH(name, parameters, arguments) \
  CUMOD_WRAP(name, parameters, arguments) CUMOD_WRAP(name##_ptsz, parameters, arguments)

CUMOD_WRAP(StreamCreateWithFlags, (cudaStream_t * stream, unsigned flags), (stream, flags))
CUMOD_WRAP(EventCreateWithFlags, (cudaEvent_t * event, unsigned flags), (event, flags))
CUMOD_WRAP_BOTH(EventRecord, (cudaEvent_t event, cudaStream_t stream), (event, stream))
CUMOD_WRAP_BOTH(StreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned flags), (stream, event, flags))
CUMOD_WRAP_BOTH(MemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream),
                (to, from, size, kind, stream))
CUMOD_WRAP_BOTH(Memcpy2DAsync,
                (void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                 cudaMemcpyKind kind, cudaStream_t stream),
                (to, to_pitch, from, from_pitch, width, height, kind, stream))
CUMOD_WRAP_BOTH(Memcpy3DAsync, (const cudaMemcpy3DParms* copy, cudaStream_t stream), (copy, stream))
CUMOD_WRAP_BOTH(MemsetAsync, (void* to, int value, size_t size, cudaStream_t stream), (to, value, size, stream))
CUMOD_WRAP_BOTH(Memset2DAsync, (void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream),
                (to, pitch, value, width, height, stream))
CUMOD_WRAP_BOTH(Memset3DAsync, (cudaPitchedPtr to, int value, cudaExtent extent, cudaStream_t stream),
                (to, value, extent, stream))
}
