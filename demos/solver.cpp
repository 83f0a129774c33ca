// A conjugate gradient solve as one submission. The GPU tests convergence, so the host waits only for the result.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include <cumod/cumod.hpp>

constexpr std::size_t unknown_count = 16384;
constexpr unsigned block_size = 256;
constexpr int max_iterations = 1000;

/// Returns the largest element of |A x - b|.
float compute_max_error(const std::vector<float>& x, const std::vector<float>& b) {
  float max_error = 0;
  for (std::size_t index = 0; index < x.size(); ++index) {
    const float neighbors = (index > 0 ? x[index - 1] : 0) + (index + 1 < x.size() ? x[index + 1] : 0);
    const float error = std::abs(2.01F * x[index] - neighbors - b[index]);
    max_error = std::isnan(error) ? INFINITY : std::max(max_error, error);
  }
  return max_error;
}

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Module solver = gpu.load("conjugate_gradient.fatbin");

  std::vector<float> b(unknown_count);
  std::ranges::generate(b, [random = std::mt19937()]() mutable { return std::generate_canonical<float, 24>(random); });
  const auto x = gpu.allocate<float>(unknown_count);
  const auto residual = gpu.allocate<float>(unknown_count);
  const auto direction = gpu.allocate<float>(unknown_count);
  const auto product = gpu.allocate<float>(unknown_count);

  const cumod::Launch config{.grid = unknown_count / block_size, .block = block_size};
  cumod::Batch batch(gpu);
  batch.launch(solver.kernel("initialize"), config, x, residual, direction, gpu.upload(b));
  batch.launch(solver.kernel("test_residual"), {});
  const auto iteration_count = batch.repeat_while(solver.global<int>("not_converged"), max_iterations, [&] {
    batch.launch(solver.kernel("multiply"), config, product, direction);
    batch.launch(solver.kernel("compute_curvature"), config, product, direction);
    batch.launch(solver.kernel("update_solution"), config, x, residual, product, direction);
    batch.launch(solver.kernel("update_direction"), config, direction, residual);
    batch.launch(solver.kernel("test_residual"), {});
  });
  const auto solution = batch.read(x);
  batch.submit();

  const float max_error = compute_max_error(solution.get(), b);
  std::printf("%zu unknowns, %ld iterations, maximum error %g\n", unknown_count, iteration_count.get(), max_error);
  if (iteration_count.get() == max_iterations || max_error > 1e-3F)
    throw std::runtime_error("The solve did not converge.");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
