// The conjugate gradient method for A x = b, where A is tridiagonal with the rows (-1, diagonal, -1).
constexpr float diagonal = 2.01F;
constexpr double relative_tolerance = 1e-5;

__device__ double residual_norm;  // Squared, like the next two.
__device__ double next_residual_norm;
__device__ double initial_residual_norm;
__device__ double curvature;  // The dot product of the direction p with A p.
__device__ int not_converged;

__device__ int get_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

/// Adds `value` of all threads of the block to `sum`.
__device__ void add_block_sum(double* sum, float value) {
  __shared__ float warp_sums[32];
  for (int offset = warpSize / 2; offset > 0; offset /= 2) value += __shfl_down_sync(~0U, value, offset);
  if (threadIdx.x % warpSize == 0) warp_sums[threadIdx.x / warpSize] = value;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (unsigned warp = 1; warp < blockDim.x / warpSize; ++warp) value += warp_sums[warp];
  atomicAdd(sum, static_cast<double>(value));
}

// The grid of each kernel with vector parameters has one thread for each unknown.
extern "C" {

/// Starts at x = 0. `test_residual` must follow.
__global__ void initialize(float* x, float* residual, float* direction, const float* b) {
  const int index = get_index();
  x[index] = 0;
  residual[index] = direction[index] = b[index];
  if (index == 0) initial_residual_norm = 0;
  add_block_sum(&next_residual_norm, b[index] * b[index]);
}

__global__ void multiply(float* product, const float* direction) {
  const int index = get_index();
  const float left = index > 0 ? direction[index - 1] : 0;
  const float right = index + 1 < gridDim.x * blockDim.x ? direction[index + 1] : 0;
  product[index] = diagonal * direction[index] - left - right;
}

__global__ void compute_curvature(const float* product, const float* direction) {
  add_block_sum(&curvature, product[get_index()] * direction[get_index()]);
}

__global__ void update_solution(float* x, float* residual, const float* product, const float* direction) {
  const int index = get_index();
  const auto step = static_cast<float>(residual_norm / curvature);
  x[index] += step * direction[index];
  residual[index] -= step * product[index];
  add_block_sum(&next_residual_norm, residual[index] * residual[index]);
}

__global__ void update_direction(float* direction, const float* residual) {
  const int index = get_index();
  direction[index] = residual[index] + static_cast<float>(next_residual_norm / residual_norm) * direction[index];
}

__device__ void end_iteration() {
  residual_norm = next_residual_norm;
  if (initial_residual_norm == 0) initial_residual_norm = residual_norm;
  next_residual_norm = curvature = 0;
  not_converged = residual_norm > relative_tolerance * relative_tolerance * initial_residual_norm;
}

/// Ends an iteration, and sets `not_converged`. It takes one thread.
__global__ void test_residual() { end_iteration(); }

/// The same for the benchmark's hand-written WHILE node.
__global__ void test_residual_in_graph(cudaGraphConditionalHandle handle) {
  end_iteration();
  cudaGraphSetConditional(handle, not_converged);
}
}
