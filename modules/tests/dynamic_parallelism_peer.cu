// A second translation unit for modules with dynamic parallelism.
__global__ void peer(int* out) { *out = 1; }
