// Imports a device function and a variable from callee.cu.
namespace app {
extern __device__ int gain;
__device__ int shape(int value);
}  // namespace app

__global__ void call(int* out, int value) { *out = app::shape(value) * app::gain; }
