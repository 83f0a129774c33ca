// Defines the device function and the variable that caller.cu imports.
namespace app {
__device__ int gain = 10;
__device__ int shape(int value) { return value * value; }
}  // namespace app
