// Kernels for cooperative, cluster and dependent launches, and kernels that record their execution order and SM.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__device__ unsigned long long get_time_ns() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ void spin_for(int microseconds) {
  const unsigned long long end = get_time_ns() + 1000ULL * microseconds;
  while (get_time_ns() < end) continue;
}

__device__ int late_value;
__constant__ int constant_value;

__global__ void write_late(int* out, int value, int microseconds) {
  spin_for(microseconds);
  *out = value;
  late_value = value;
}

__global__ void store_pointer(int** to, int* pointer) { *to = pointer; }

__global__ void write_indirect_late(int* const* pointer, int value, int microseconds) {
  spin_for(microseconds);
  **pointer = value;
}

__global__ void copy_word(int* to, const int* from) { *to = *from; }

/// Sets `own_flag`, polls `peer_flag` for up to one second, and stores the last value of `peer_flag` in `result`.
__global__ void wait_for_peer_flag(volatile int* own_flag, const volatile int* peer_flag, int* result) {
  *own_flag = 1;
  const unsigned long long end = get_time_ns() + 1000000000;
  while (*peer_flag == 0 && get_time_ns() < end) continue;
  *result = *peer_flag;
}

__global__ void mark_multiprocessor(int* is_sm_used) {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  is_sm_used[id] = 1;
  spin_for(20);
}

__global__ void rotate(int* values, int step) {
  const int next_value = values[(blockIdx.x + 1) % gridDim.x];
  cg::this_grid().sync();
  if (threadIdx.x == 0) values[blockIdx.x] = next_value + step;
}

/// Keeps 96 values in registers, which limits the block size.
__global__ void hungry(float* values) {
  float registers[96];
#pragma unroll
  for (int index = 0; index < 96; ++index) registers[index] = reinterpret_cast<volatile float*>(values)[index];
  __syncthreads();
#pragma unroll
  for (int index = 0; index < 96; ++index) reinterpret_cast<volatile float*>(values)[index] = registers[95 - index];
}

__global__ void fault(int* invalid_pointer) { *invalid_pointer = 1; }

__global__ void sample_texture(float* out, cudaTextureObject_t texture, float x, float y) {
  *out = tex2D<float>(texture, x, y);
}

__global__ void write_surface(cudaSurfaceObject_t surface) {
  surf2Dwrite(make_uchar4(threadIdx.x, threadIdx.y, 7, 255), surface, threadIdx.x * sizeof(uchar4), threadIdx.y);
}

#if __CUDA_ARCH__ >= 900
/// Each block stores in `out` the value in the shared memory of the next block of its cluster.
__device__ void read_next_block(int* out, int base) {
  __shared__ int shared_value;
  const cg::cluster_group cluster = cg::this_cluster();
  shared_value = base + blockIdx.x;
  cluster.sync();
  out[blockIdx.x] = *cluster.map_shared_rank(&shared_value, (cluster.block_rank() + 1) % cluster.num_blocks());
  cluster.sync();
}

__global__ void any_cluster(int* out, int base) { read_next_block(out, base); }
__global__ void __cluster_dims__(2, 1, 1) pair_cluster(int* out, int base) { read_next_block(out, base); }

#if __CUDACC_VER_MAJOR__ >= 13
__global__ void __block_size__((32, 1, 1), (2, 1, 1)) count_cluster_threads(int* threads) { atomicAdd(threads, 1); }
#endif

__global__ void producer(int* value, int microseconds) {
  cudaTriggerProgrammaticLaunchCompletion();
  spin_for(microseconds);
  *value += 1;
}

/// Stores `*value` in `observed` before and after cudaGridDependencySynchronize().
__global__ void consumer(const volatile int* value, int* observed) {
  observed[0] = *value;
  cudaGridDependencySynchronize();
  observed[1] = *value;
}
#endif
