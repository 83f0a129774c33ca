__global__ void clear(int* out) { *out = 0; }
__global__ void increment(int* out) { ++*out; }
