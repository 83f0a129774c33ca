// A plugin with dynamic parallelism. The thread of each tile's first pixel launches a child kernel that fills the tile.
__constant__ int width;

constexpr int tile_size = 16;

__global__ void fill_tile(float* tile_origin, float value) { tile_origin[threadIdx.y * width + threadIdx.x] = value; }

__global__ void apply(const float* in, float* out, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count || index % tile_size != 0 || index / width % tile_size != 0) return;
  fill_tile<<<1, dim3(tile_size, tile_size), 0, cudaStreamFireAndForget>>>(out + index, in[index]);
}
