// Runs a Triton softmax without Python. cumod_export.py wrote softmax.json, with two variants for each architecture:
// one that assumes a multiple of 16 columns, and one that does not. Each launch selects one from its arguments.
#include <cmath>
#include <iostream>

#include <cumod/cumod.hpp>

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Kernel softmax = gpu.load("softmax.json").kernel("softmax<BLOCK=256>");

  constexpr std::size_t row_count = 100;
  for (const std::size_t column_count : {256U, 250U}) {
    // The softmax of log(1), ..., log(n) is 1, ..., n divided by their sum.
    std::vector<float> values(row_count * column_count);
    const auto get_weight = [&](std::size_t index) { return static_cast<float>(index % column_count + 1); };
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = std::log(get_weight(index));
    const cumod::Buffer<float> result = gpu.allocate<float>(values.size());
    softmax({.grid = row_count}, gpu.upload(values), result, column_count);

    values = result.download();
    const float weight_sum = static_cast<float>(column_count * (column_count + 1)) / 2;
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (!(std::abs(values[index] * weight_sum / get_weight(index) - 1) < 1e-4F)) return 1;
    }
    std::cout << "Computed the softmax of " << row_count << " rows of " << column_count << " columns.\n";
  }

  try {
    const cumod::Buffer<float> row = gpu.allocate<float>(256);
    softmax({}, row.slice(1, 250), row, 250);
    return 1;
  } catch (const cumod::Error& error) {
    std::cout << "An unaligned slice is rejected. " << error.what() << '\n';
    return error.code() == cumod::ErrorCode::invalid_argument ? 0 : 1;
  }
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
