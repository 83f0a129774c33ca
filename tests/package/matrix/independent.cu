// Imports no symbol from another source, and no other source imports a symbol from it.
__device__ int unused_value;
static __global__ void independent(int* out) { *out = 2; }
auto* keep_independent = independent;
