// Defines the same symbols as globals_a.cu, with different behavior.
__device__ int counter = 0;
__constant__ int step;

__global__ void advance() { atomicSub(&counter, step); }
