/// Reverses `count` values in one block, through shared memory.
__global__ void reverse(int* values, int count) {
  extern __shared__ int shared_values[];
  for (int index = threadIdx.x; index < count; index += blockDim.x) shared_values[index] = values[index];
  __syncthreads();
  for (int index = threadIdx.x; index < count; index += blockDim.x) values[index] = shared_values[count - 1 - index];
}
