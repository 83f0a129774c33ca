// A plugin that applies a horizontal box filter of 9 pixels.
__constant__ int width;

__global__ void apply(const float* in, float* out, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const int row_start = index - index % width;
  float sum = 0;
  for (int offset = -4; offset <= 4; ++offset) sum += in[min(max(index + offset, row_start), row_start + width - 1)];
  out[index] = sum / 9;
}
