// The Mandelbrot set by recursive subdivision. A tile whose border has a uniform iteration count is filled with that
// count, and a child kernel subdivides any other tile.
__constant__ int image_size;
__constant__ int max_iterations;
__device__ unsigned long long computed_pixel_count;

constexpr int min_tile_size = 32;
constexpr int subdivision_factor = 4;

__device__ int count_iterations(int column, int row) {
  const float real = -2.1f + 2.8f * column / image_size;
  const float imaginary = -1.4f + 2.8f * row / image_size;
  float x = 0;
  float y = 0;
  int count = 0;
  for (; count < max_iterations && __fmaf_rn(x, x, __fmul_rn(y, y)) < 4; ++count) {
    const float next = __fmaf_rn(x, x, __fmaf_rn(-y, y, real));
    y = __fmaf_rn(2 * x, y, imaginary);
    x = next;
  }
  return count;
}

/// Sets each pixel of the tile at (`left`, `top`) to `value`, or computes the pixel if `value` is negative.
__global__ void fill_tile(int* iterations, int left, int top, int value) {
  const int column = left + blockIdx.x * blockDim.x + threadIdx.x;
  const int row = top + blockIdx.y * blockDim.y + threadIdx.y;
  iterations[row * image_size + column] = value >= 0 ? value : count_iterations(column, row);
  if (value < 0 && threadIdx.x + threadIdx.y == 0) atomicAdd(&computed_pixel_count, blockDim.x * blockDim.y);
}

/// Each block tests the border of one tile of `tile_size` x `tile_size` pixels.
__global__ void subdivide(int* iterations, int left, int top, int tile_size) {
  left += blockIdx.x * tile_size;
  top += blockIdx.y * tile_size;
  const int corner = count_iterations(left, top);
  bool is_uniform = true;
  for (int offset = threadIdx.x; offset < tile_size; offset += blockDim.x) {
    is_uniform = is_uniform && count_iterations(left + offset, top) == corner &&
                 count_iterations(left + offset, top + tile_size - 1) == corner &&
                 count_iterations(left, top + offset) == corner &&
                 count_iterations(left + tile_size - 1, top + offset) == corner;
  }
  is_uniform = __syncthreads_and(is_uniform);
  if (threadIdx.x != 0) return;
  if (is_uniform || tile_size <= min_tile_size) {
    fill_tile<<<dim3(tile_size / 16, tile_size / 16), dim3(16, 16), 0, cudaStreamFireAndForget>>>(
        iterations, left, top, is_uniform ? corner : -1);
  } else {
    subdivide<<<dim3(subdivision_factor, subdivision_factor), 64, 0, cudaStreamFireAndForget>>>(
        iterations, left, top, tile_size / subdivision_factor);
  }
}
