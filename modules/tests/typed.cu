// Kernels and globals whose symbols tell nothing about their types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstddef>
#include <cstdint>

struct Item {
  int key;
  float weight;
};

extern "C" {

__device__ float level;
__device__ Item items[4];
__device__ struct { Item values[2]; } item_pair;
__device__ float* cursor;
__constant__ const int limits[2] = {3, 5};

__global__ void scale(float* out, float gain) { *out = gain * level + limits[threadIdx.x]; }
__global__ void convert(const __half* in, __nv_bfloat16* out, __nv_fp8_e4m3* packed, __half bias) {
  *out = __half2float(*in) + __half2float(bias);
  *packed = __nv_fp8_e4m3(*in);
}
__global__ void weigh(Item* out, Item item, const float4* vectors) { *out = {item.key, item.weight * vectors->w}; }
__global__ void copy_byte(std::byte* out, std::uintptr_t in) { *out = *reinterpret_cast<const std::byte*>(in); }
}
