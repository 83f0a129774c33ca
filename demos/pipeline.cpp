// Uploads, processes and downloads an array in chunks. Two streams overlap the copies of one chunk with the kernel of
// another, and the host blocks only at the end.
#include <iostream>
#include <numeric>

#include <cumod/cumod.hpp>

int main() try {
  constexpr std::size_t chunk_count = 16;
  constexpr std::size_t chunk_size = 1 << 20;
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Kernel square = gpu.load("square.fatbin").kernel("square");
  const cumod::PinnedBuffer<unsigned> input = gpu.allocate_pinned<unsigned>(chunk_count * chunk_size);
  const cumod::PinnedBuffer<unsigned> output = gpu.allocate_pinned<unsigned>(input.size());
  std::iota(input.begin(), input.end(), 0U);

  const std::array streams{gpu.stream(), gpu.stream()};
  const cumod::Event start = gpu.record();
  for (std::size_t index = 0; index < chunk_count; ++index) {
    const cumod::Stream& stream = streams[index % streams.size()];
    // `chunk` is destroyed while its work is pending, and the next allocation in `stream` reuses its memory.
    const cumod::Buffer<unsigned> chunk = gpu.allocate<unsigned>(chunk_size, stream);
    cumod::copy(chunk, input.slice(index * chunk_size, chunk_size), stream);
    square({.grid = chunk_size / 256, .block = 256, .stream = stream}, chunk);
    cumod::copy(output.slice(index * chunk_size, chunk_size), chunk, stream);
  }
  const cumod::Event end = gpu.record();  // The legacy default stream waits for both streams.
  if (!end.wait_for(std::chrono::seconds(10))) {
    std::cerr << "The pipeline did not finish within 10 s.\n";
    return 1;
  }

  std::cout << "Uploaded, squared and downloaded " << input.size_bytes() / (1 << 20) << " MiB in "
            << end.since(start).count() << " ms\n";
  return std::ranges::equal(output, input, {}, {}, [](unsigned value) { return value * value; }) ? 0 : 1;
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
