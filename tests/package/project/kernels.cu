#include "size.cuh"

__device__ int values[value_count];

__global__ void child(int index) { values[index] = index + 40; }
__global__ void parent() { child<<<1, 1>>>(threadIdx.x); }
