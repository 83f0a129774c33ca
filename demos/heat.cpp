// A 1D heat equation solver that writes three constants and launches four kernels per time step.
// It is implemented with driver calls and with a Batch, and the two are compared.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include <cumod/cumod.hpp>

constexpr int step_count = 200;
constexpr unsigned block_size = 256;
constexpr std::array constant_names{"source_position", "source_power", "diffusivity"};

std::array<float, 3> get_constants(int step) {
  const float time = static_cast<float>(step) / step_count;
  return {time, 1 + std::sin(9 * time), 0.2F + 0.1F * time};
}

struct SolverState {
  cumod::Module module;
  cumod::Stream stream;
  cumod::Buffer<float> temperature;
  cumod::Buffer<float> flux;
  int cell_count;
};

void check_result(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("A driver call failed with error " + std::to_string(result));
}

void solve_with_driver(const SolverState& state) {
  std::array<CUdeviceptr, 3> constants{};
  for (std::size_t index = 0; index < 3; ++index)
    check_result(cuModuleGetGlobal(&constants[index], nullptr, state.module.native(), constant_names[index]));
  const auto get_function = [&](const char* name) {
    CUfunction function = nullptr;
    check_result(cuModuleGetFunction(&function, state.module.native(), name));
    return function;
  };
  const std::array kernels{get_function("add_source"), get_function("compute_flux"), get_function("apply_flux"),
                           get_function("apply_cooling")};
  CUdeviceptr temperature = state.temperature.address();
  CUdeviceptr flux = state.flux.address();
  int cell_count = state.cell_count;
  const auto launch = [&](CUfunction kernel, std::array<void*, 3> arguments) {
    check_result(cuLaunchKernel(kernel, static_cast<unsigned>(cell_count) / block_size, 1, 1, block_size, 1, 1, 0,
                                state.stream.native(), arguments.data(), nullptr));
  };
  for (int step = 0; step < step_count; ++step) {
    const auto values = get_constants(step);
    for (std::size_t index = 0; index < 3; ++index)
      check_result(cuMemcpyHtoDAsync(constants[index], &values[index], sizeof(float), state.stream.native()));
    float loss = values[2] / 100;
    launch(kernels[0], {&temperature, &cell_count});
    launch(kernels[1], {&flux, &temperature, &cell_count});
    launch(kernels[2], {&temperature, &flux, &cell_count});
    launch(kernels[3], {&temperature, &loss, &cell_count});
  }
}

void solve_with_batch(const SolverState& state) {
  std::array<cumod::Global<float>, 3> constants;
  for (std::size_t index = 0; index < 3; ++index) constants[index] = state.module.global<float>(constant_names[index]);
  const std::array kernels{state.module.kernel("add_source"), state.module.kernel("compute_flux"),
                           state.module.kernel("apply_flux"), state.module.kernel("apply_cooling")};
  const cumod::Launch config{.grid = static_cast<unsigned>(state.cell_count) / block_size, .block = block_size};
  cumod::Batch batch(state.module.context());
  for (int step = 0; step < step_count; ++step) {
    const auto values = get_constants(step);
    for (std::size_t index = 0; index < 3; ++index) batch.write(constants[index], values[index]);
    batch.launch(kernels[0], config, state.temperature, state.cell_count);
    batch.launch(kernels[1], config, state.flux, state.temperature, state.cell_count);
    batch.launch(kernels[2], config, state.temperature, state.flux, state.cell_count);
    batch.launch(kernels[3], config, state.temperature, values[2] / 100, state.cell_count);
    batch.submit(state.stream);
  }
}

double measure_step_microseconds(void (*solve)(const SolverState&), const SolverState& state) {
  state.temperature.fill(0, state.stream);
  state.stream.synchronize();
  const auto start = std::chrono::steady_clock::now();
  solve(state);
  state.stream.synchronize();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / step_count;
}

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  check_result(cuCtxSetCurrent(gpu.native()));
  const cumod::Module module = gpu.load("heat.fatbin");
  std::printf("| Cells | Driver calls, us per step | Batch | Speedup |\n|---:|---:|---:|---:|\n");
  for (std::size_t cell_count = block_size; cell_count <= std::size_t{1} << 26U; cell_count *= 8) {
    const SolverState state{module, gpu.stream(), gpu.allocate<float>(cell_count), gpu.allocate<float>(cell_count),
                            static_cast<int>(cell_count)};
    std::array<double, 5> driver_times{};
    std::array<double, 5> batch_times{};
    std::vector<float> expected;
    for (std::size_t round = 0; round < driver_times.size(); ++round) {
      driver_times[round] = measure_step_microseconds(solve_with_driver, state);
      if (round == 0) expected = state.temperature.download();
      batch_times[round] = measure_step_microseconds(solve_with_batch, state);
    }
    if (state.temperature.download() != expected || expected[cell_count / 2] <= 0)
      throw std::runtime_error("The Batch solver's result differs from the driver solver's, or is not positive.");
    std::ranges::sort(driver_times);
    std::ranges::sort(batch_times);
    std::printf("| %zu | %.1f | %.1f | %.2f |\n", cell_count, driver_times[2], batch_times[2],
                driver_times[2] / batch_times[2]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
