// A module of a typical size for the loading benchmarks.
__device__ int stamp = 123456789;

template <int Variant>
__global__ void iterate_math(float* values, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  float value = values[index] + stamp;
#pragma unroll
  for (int term = 1; term <= 3; ++term)
    value += sinf(value * (Variant + term)) / (1 + expf(values[(index + term) % count]));
  values[index] = value;
}

#define INSTANTIATE_FOUR(first) \
  iterate_math<first>, iterate_math<first + 1>, iterate_math<first + 2>, iterate_math<first + 3>
void (*instances[])(float*, int) = {INSTANTIATE_FOUR(0), INSTANTIATE_FOUR(4), INSTANTIATE_FOUR(8), INSTANTIATE_FOUR(12),
                                    INSTANTIATE_FOUR(16)};
