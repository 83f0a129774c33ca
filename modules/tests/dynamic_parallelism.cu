// Parent and child kernels for the tests of dynamic parallelism.
__device__ int on_device = 1;
__constant__ int in_constant = 20;
__managed__ int in_managed = 300;
__device__ unsigned child_run_count;

/// At each `depth`, reads the globals by name and through the parent's pointers into `out`, and then increments two.
__global__ void generation(int* out, int depth, int* device, const int* constant, int* managed) {
  if (depth == 0) device = &on_device, constant = &in_constant, managed = &in_managed;
  out[3 * depth] = on_device + in_constant + in_managed;
  out[3 * depth + 1] = *device + *constant + *managed;
  out[3 * depth + 2] = device == &on_device && constant == &in_constant && managed == &in_managed;
  ++on_device, ++*managed;
  if (depth < 2) generation<<<1, 1>>>(out, depth + 1, device, constant, managed);
}

__global__ void shared_child(unsigned* out, int count) {
  __shared__ unsigned sum;
  extern __shared__ unsigned words[];
  if (threadIdx.x == 0) sum = 0;
  for (int index = threadIdx.x; index < count; index += blockDim.x) words[index] = index;
  __syncthreads();
  for (int index = threadIdx.x; index < count; index += blockDim.x) atomicAdd(&sum, words[count - 1 - index]);
  __syncthreads();
  *out = sum;
}
__global__ void shared_parent(unsigned* out, int count) {
  shared_child<<<1, 128, count * sizeof(unsigned)>>>(out, count);
}

__global__ void doubling_child(cudaTextureObject_t from, cudaSurfaceObject_t to) {
  surf2Dwrite(2 * tex2D<float>(from, threadIdx.x, threadIdx.y), to, threadIdx.x * sizeof(float), threadIdx.y);
}
__global__ void doubling_parent(cudaTextureObject_t from, cudaSurfaceObject_t to) {
  doubling_child<<<1, dim3(2, 2)>>>(from, to);
}

__global__ void sum_and_free(int* out, int* first, int* second) {
  *out = first[0] + second[0] + second[1];
  free(first);
  cudaFree(second);
}
__global__ void allocating_parent(int* out, size_t heap_bytes) {
  auto* first = static_cast<int*>(malloc(heap_bytes));
  int* second = nullptr;
  if (first == nullptr || cudaMalloc(&second, 2 * sizeof(int)) != cudaSuccess) return;
  first[0] = 40, first[1] = 1;
  cudaMemcpyAsync(second, first, 2 * sizeof(int), cudaMemcpyDeviceToDevice);
  sum_and_free<<<1, 1>>>(out, first, second);
}

__global__ void count_child() { atomicAdd(&child_run_count, 1); }
__global__ void report_child(unsigned* out) { *out = child_run_count; }
__global__ void each_launches() { count_child<<<1, 1>>>(); }

__global__ void ordering_parent(unsigned* out) {
  report_child<<<1, 1, 0, cudaStreamTailLaunch>>>(out);
  for (int index = 0; index < 5; ++index) count_child<<<1, 2, 0, cudaStreamFireAndForget>>>();
}

__global__ void invalid_launch_parent(int* launch_error, int block_size, int shared_bytes) {
  count_child<<<1, block_size, shared_bytes>>>();
  *launch_error = cudaGetLastError();
}
