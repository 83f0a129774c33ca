// Globals in every memory space, and kernels with every kind of linkage, name and parameter list.
#include <cuda.h>

struct alignas(64) Wide {
  int values[16];
};
struct Large {
  int values[2000];
};
enum class Mode : int { add, multiply };

__device__ int counter = 7;
__device__ double table[100];
__device__ float4 corner;
__constant__ float weights[9];
__constant__ int bias = 3;
__managed__ int shared_total;
static __device__ int hidden = 11;
template <class T>
__device__ T seed = T(5);

namespace {
__device__ int nameless = 13;
__global__ void anonymous(int* out) { *out = nameless++; }
}  // namespace

static __global__ void file_local(int* out) { *out = hidden++; }
void* keep_internal_kernels[] = {reinterpret_cast<void*>(anonymous), reinterpret_cast<void*>(file_local)};

namespace ns {
__device__ int level = 2;

template <class T>
__global__ void scale(T* values, T factor, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] = values[index] * factor + seed<T>;
}
template __global__ void scale<float>(float*, float, int);
template __global__ void scale<double>(double*, double, int);
}  // namespace ns

__device__ __noinline__ float helper(float value) { return sqrtf(value) + weights[0]; }

__global__ void saxpy(float factor, const float* x, float* y, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) y[index] += factor * x[index];
}

__global__ void fill(int* out, int value) { out[threadIdx.x] = value; }
__global__ void fill(float* out, float value) { out[threadIdx.x] = helper(value); }
__global__ void add(int amount) { atomicAdd(&counter, amount), atomicAdd(&shared_total, amount); }
__global__ void apply(Mode mode, int* value) { *value = mode == Mode::add ? *value + bias : *value * bias; }
extern "C" __global__ void plain(int* out, int value) { *out = value + ns::level; }

__global__ void apply_weights(float* out) {
  float sum = corner.w + static_cast<float>(table[99]);
  for (const float weight : weights) sum += weight;
  *out = sum;
}

__global__ void aligned(int* out, char small, int4 vector, Wide wide, short last) {
  out[0] = small, out[1] = vector.x, out[2] = vector.w, out[3] = wide.values[0], out[4] = wide.values[15],
  out[5] = last;
}

__global__ void large(int* out, Large list, int last) {
  out[0] = list.values[0], out[1] = list.values[1999], out[2] = last;
}

__global__ void tensor_map(unsigned char* out, const __grid_constant__ CUtensorMap map) {
  out[threadIdx.x] = reinterpret_cast<const unsigned char*>(&map)[threadIdx.x];
  if (threadIdx.x == 0) out[sizeof map] = reinterpret_cast<unsigned long long>(&map) % 64;
}

__global__ void __launch_bounds__(128) bounded(int* out) { *out = blockDim.x; }

/// Sums `count` words in dynamic shared memory. Also uses 1,024 bytes of static shared memory.
__global__ void stage(unsigned* out, int count) {
  __shared__ unsigned partial[256];
  extern __shared__ unsigned words[];
  for (int index = threadIdx.x; index < count; index += blockDim.x) words[index] = index;
  __syncthreads();
  partial[threadIdx.x] = 0;
  for (int index = threadIdx.x; index < count; index += blockDim.x) partial[threadIdx.x] += words[count - 1 - index];
  __syncthreads();
  atomicAdd(out, partial[blockDim.x - 1 - threadIdx.x]);
}
