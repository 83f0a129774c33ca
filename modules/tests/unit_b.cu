// The second of a host library's two translation units.
__device__ int south_value = -90;
static __device__ int twin = 2;

__global__ void south(int* out) { *out = south_value + twin++; }
