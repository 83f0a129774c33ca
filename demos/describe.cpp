// Lists the kernels and globals of module files, without a GPU.
// Without arguments, it exits with status 0 if a GPU is available and with status 1 otherwise.
#include <iostream>

#include <cumod/cumod.hpp>

int main(int argc, char** argv) try {
  if (argc == 1) return cumod::Context::device_count() > 0 ? 0 : 1;
  for (const char* path : std::span(argv + 1, argv + argc)) {
    const cumod::Image image = cumod::Image::open(path);
    std::cout << image.name() << '\n';
    for (const cumod::KernelInfo& kernel : image.kernels()) std::cout << "  kernel " << kernel.signature() << '\n';
    for (const cumod::GlobalInfo& global : image.globals()) {
      std::cout << "  global " << global.name() << ", " << global.size_bytes << " bytes\n";
    }
  }
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
