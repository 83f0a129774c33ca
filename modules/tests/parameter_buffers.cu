// Parents that call cudaGetParameterBuffer and cudaLaunchDevice instead of using <<<>>>.
__global__ void mark(unsigned* marks, unsigned index) { atomicAdd(&marks[index], index + 1); }

struct Parameters {
  unsigned* marks;
  unsigned index;
};

__device__ void* get_buffer(unsigned* marks, unsigned index) {
  auto* buffer = static_cast<Parameters*>(cudaGetParameterBuffer(alignof(Parameters), sizeof(Parameters)));
  if (buffer != nullptr) *buffer = {marks, index};
  return buffer;
}

__global__ void launch_in_loop(unsigned* marks, unsigned child_count, unsigned block_threads) {
  for (unsigned index = 0; index < child_count; ++index) {
    void* buffer = get_buffer(marks, threadIdx.x * child_count + index);
    cudaLaunchDevice(reinterpret_cast<void*>(mark), buffer, 1, block_threads, 0, nullptr);
  }
}

/// Obtains 200 buffers before it launches any child.
__global__ void launch_after_allocation(unsigned* marks) {
  void* buffers[200];
  for (unsigned index = 0; index < 200; ++index) buffers[index] = get_buffer(marks, index);
  for (void* buffer : buffers) cudaLaunchDevice(reinterpret_cast<void*>(mark), buffer, 1, 1, 0, nullptr);
}
