__device__ int counter = 100;
__constant__ int step;

__global__ void advance() { atomicAdd(&counter, step); }
