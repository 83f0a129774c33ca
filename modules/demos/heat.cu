// One time step of the 1D heat equation with a moving source, as four small kernels.
__constant__ float source_position;
__constant__ float source_power;
__constant__ float diffusivity;

__device__ int get_cell_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" {

__global__ void add_source(float* temperature, int cell_count) {
  const int index = get_cell_index();
  const float distance = static_cast<float>(index) / cell_count - source_position;
  if (index < cell_count) temperature[index] += source_power * __expf(-400 * distance * distance);
}

__global__ void compute_flux(float* flux, const float* temperature, int cell_count) {
  const int index = get_cell_index();
  if (index < cell_count)
    flux[index] = diffusivity * (temperature[min(index + 1, cell_count - 1)] - temperature[index]);
}

__global__ void apply_flux(float* temperature, const float* flux, int cell_count) {
  const int index = get_cell_index();
  if (index < cell_count) temperature[index] += flux[index] - (index > 0 ? flux[index - 1] : 0);
}

__global__ void apply_cooling(float* temperature, float loss, int cell_count) {
  const int index = get_cell_index();
  if (index < cell_count) temperature[index] *= 1 - loss;
}
}
