// Parent kernels that exceed CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT in different ways.
__device__ unsigned run_count;
__device__ unsigned error_count;  // Counts device runtime errors in parents and argument mismatches in children.

__device__ void count_last_error() {
  if (cudaGetLastError() != cudaSuccess) atomicAdd(&error_count, 1);
}
__device__ unsigned get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

static __global__ void count_run() { atomicAdd(&run_count, 1); }

__global__ void launch_once() { count_run<<<1, 1>>>(); }

__global__ void mark(unsigned* marks, unsigned index) { atomicAdd(&marks[index], index + 1); }

/// Each child adds its index plus 1 to its own element of `marks`.
__global__ void launch_in_loop(unsigned* marks, unsigned child_count, bool is_ordered) {
  for (unsigned index = 0; index < child_count; ++index) {
    mark<<<1, 1, 0, is_ordered ? cudaStream_t{} : cudaStreamFireAndForget>>>(marks,
                                                                             get_thread_index() * child_count + index);
  }
  count_last_error();
}

__global__ void append(unsigned* hash, unsigned value) { *hash = *hash * 31 + value; }

/// Each thread hashes 1 to `child_count` in order, in the implicit stream.
__global__ void launch_in_order(unsigned* hashes, unsigned child_count) {
  for (unsigned value = 1; value <= child_count; ++value) append<<<1, 1>>>(&hashes[get_thread_index()], value);
  count_last_error();
}

/// Like `launch_in_order`, but alternates between two streams that an event orders.
__global__ void launch_with_events(unsigned* hashes, unsigned child_count) {
  cudaStream_t streams[2];
  cudaEvent_t event;
  for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  for (unsigned value = 1; value <= child_count; ++value) {
    append<<<1, 1, 0, streams[value % 2]>>>(&hashes[get_thread_index()], value);
    cudaEventRecord(event, streams[value % 2]);
    cudaStreamWaitEvent(streams[(value + 1) % 2], event, 0);
  }
  cudaEventDestroy(event);
  for (cudaStream_t stream : streams) cudaStreamDestroy(stream);
  count_last_error();
}

__global__ void copy_in_loop(unsigned* destination, const unsigned* source, unsigned copy_count) {
  for (unsigned index = get_thread_index() * copy_count; index < (get_thread_index() + 1) * copy_count; ++index)
    cudaMemcpyAsync(destination + index, source + index, sizeof(unsigned), cudaMemcpyDeviceToDevice);
  count_last_error();
}

struct LargeArgument {
  unsigned words[1000];
};

__global__ void check_large_argument(unsigned seed, LargeArgument argument) {
  for (unsigned index = threadIdx.x; index < 1000; index += blockDim.x) {
    if (argument.words[index] != seed + index) atomicAdd(&error_count, 1);
  }
  if (threadIdx.x == 0) atomicAdd(&run_count, 1);
}

__global__ void launch_large_arguments(unsigned child_count) {
  for (unsigned seed = get_thread_index() * child_count; seed < (get_thread_index() + 1) * child_count; ++seed) {
    LargeArgument argument;
#pragma unroll 1
    for (unsigned index = 0; index < 1000; ++index) argument.words[index] = seed + index;
    check_large_argument<<<1, 32>>>(seed, argument);
  }
}

/// Stores an error from before the launches in `errors`, followed by cudaGetLastError() after the launches.
__global__ void launch_after_error(int* errors, unsigned child_count) {
  int value = 0;
  errors[2 * threadIdx.x] = cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 1000);
  for (unsigned index = 0; index < child_count; ++index) count_run<<<1, 1>>>();
  errors[2 * threadIdx.x + 1] = cudaGetLastError();
}

/// A tail launch starts after its parent has completed, so no child frees its slot while the parent runs.
__global__ void launch_tails(unsigned child_count) {
  for (unsigned index = 0; index < child_count; ++index) count_run<<<1, 1, 0, cudaStreamTailLaunch>>>();
  count_last_error();
}

__global__ void sleep_on_device(unsigned milliseconds) {
  const auto get_time_ns = [] {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const auto end = get_time_ns() + milliseconds * 1'000'000ULL; get_time_ns() < end;) __nanosleep(100'000);
}

/// The first child sleeps for `milliseconds`, and the others wait behind it in the stream.
__global__ void launch_behind_slow_child(unsigned milliseconds, unsigned child_count) {
  sleep_on_device<<<1, 1>>>(milliseconds);
  for (unsigned index = 0; index < child_count; ++index) count_run<<<1, 1>>>();
}

/// Launches a binary tree of 2^(depth + 1) - 1 kernels.
__global__ void recurse(int depth) {
  atomicAdd(&run_count, 1);
  for (int index = 0; index < 2 && depth > 0; ++index) recurse<<<1, 1, 0, cudaStreamFireAndForget>>>(depth - 1);
}

__global__ void ping(int depth);
__device__ __noinline__ void launch_ping(int depth) { ping<<<1, 1>>>(depth); }
__global__ void pong(int depth) { launch_ping(depth - 1); }

/// Recurses through another kernel and a device function.
__global__ void ping(int depth) {
  atomicAdd(&run_count, 1);
  if (depth > 0) pong<<<1, 1>>>(depth);
}

__global__ void quicksort(unsigned* values, int count) {
  if (count <= 16) {
    for (int end = 1; end < count; ++end) {
      const unsigned value = values[end];
      int index = end;
      for (; index > 0 && values[index - 1] > value; --index) values[index] = values[index - 1];
      values[index] = value;
    }
    return;
  }
  const unsigned pivot = values[count / 2];
  int left = 0;
  int right = count - 1;
  while (left <= right) {
    while (values[left] < pivot) ++left;
    while (values[right] > pivot) --right;
    if (left > right) break;
    const unsigned value = values[left];
    values[left++] = values[right];
    values[right--] = value;
  }
  quicksort<<<1, 1, 0, cudaStreamFireAndForget>>>(values, right + 1);
  quicksort<<<1, 1, 0, cudaStreamFireAndForget>>>(values + left, count - left);
}
