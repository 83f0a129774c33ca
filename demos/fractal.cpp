// Renders the Mandelbrot set by recursive subdivision with dynamic parallelism.
// The parent kernel is loaded and launched like any other kernel.
#include <cmath>
#include <fstream>
#include <iostream>
#include <numeric>

#include <cumod/cumod.hpp>

constexpr int image_size = 2048;
constexpr int max_iterations = 256;
constexpr std::size_t pixel_count = std::size_t{image_size} * image_size;

bool write_ppm(const std::vector<int>& iterations, const char* path) {
  std::ofstream file(path, std::ios::binary);
  file << "P6 " << image_size << ' ' << image_size << " 255\n";
  for (const int count : iterations) {
    const double shade = count == max_iterations ? 0 : std::sqrt(1.0 * count / max_iterations);
    for (const double channel : {shade * shade, shade, std::sqrt(shade)})
      file.put(static_cast<char>(std::lround(255 * channel)));
  }
  return file.flush().good();
}

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Module mandelbrot = gpu.load("mandelbrot.fatbin");
  mandelbrot.global<int>("image_size").write(image_size);
  mandelbrot.global<int>("max_iterations").write(max_iterations);

  const cumod::Buffer<int> iterations = gpu.allocate<int>(pixel_count);
  iterations.fill(-1);
  mandelbrot.kernel("subdivide")({.grid = {4, 4}, .block = 64, .children = 5000}, iterations, 0, 0, image_size / 4);
  const std::vector<int> adaptive = iterations.download();
  const auto computed_count = mandelbrot.global<unsigned long long>("computed_pixel_count").read();

  // The reference computes every pixel. It differs only where a detail passes between two border pixels of a tile.
  mandelbrot.kernel("fill_tile")({.grid = {image_size / 16, image_size / 16}, .block = {16, 16}}, iterations, 0, 0, -1);
  const std::vector<int> reference = iterations.download();
  const int mismatch_count =
      std::inner_product(reference.begin(), reference.end(), adaptive.begin(), 0, std::plus(), std::not_equal_to());

  if (!write_ppm(adaptive, "mandelbrot.ppm")) return 1;
  std::cout << "Wrote " << std::filesystem::absolute("mandelbrot.ppm").string() << " by computing "
            << 100 * computed_count / pixel_count << "% of its pixels; " << mismatch_count
            << " differ from the reference.\n";
  return mismatch_count < 100 && computed_count < pixel_count / 2 ? 0 : 1;
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
