// Launches a kernel with more than 48 KiB of dynamic shared memory, for which cumod sets the opt-in attribute.
// A launch that exceeds the device's limit throws an error that states the limit.
#include <algorithm>
#include <iostream>
#include <numeric>

#include <cumod/cumod.hpp>

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  const auto reverse = gpu.load("reverse.fatbin").kernel<void(int*, int)>("reverse");

  for (const std::size_t shared_bytes : {std::size_t{64} << 10U, reverse.max_shared_bytes()}) {
    std::vector<int> values(shared_bytes / sizeof(int));
    std::iota(values.begin(), values.end(), 0);
    const cumod::Buffer<int> buffer = gpu.upload(values);
    reverse({.grid = 1, .block = 1024, .shared_bytes = shared_bytes}, buffer, static_cast<int>(values.size()));
    std::ranges::reverse(values);
    if (buffer.download() != values) return 1;
    std::cout << "Reversed " << shared_bytes << " bytes in one block's shared memory.\n";
  }

  try {
    reverse({.shared_bytes = reverse.max_shared_bytes() + 1}, nullptr, 0);
    return 1;
  } catch (const cumod::Error& error) {
    std::cout << "A launch with max_shared_bytes() + 1 is rejected: " << error.what() << '\n';
    return error.code() == cumod::ErrorCode::does_not_fit ? 0 : 1;
  }
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
