// The first of a host library's two translation units. The static initializer aborts if any host code is executed.
#include <cstdlib>

__device__ int north_value = 90;
static __device__ int twin = 1;

__global__ void north(int* out) { *out = north_value + twin++; }

static const bool abort_on_load = (std::abort(), true);
int main() { return abort_on_load; }
