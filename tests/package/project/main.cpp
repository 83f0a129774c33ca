#include <iostream>

#include <cumod/cumod.hpp>

#ifdef EMBEDDED
#include "embedded_kernels.hpp"
#endif

int main() {
#ifdef EMBEDDED
  const cumod::Image image = cumod::Image::from_bytes(cumod::embedded::embedded_kernels());
#else
  const cumod::Image image = cumod::Image::open("external_kernels.cubin");
#endif
  std::cout << image.kernels().size() << " kernels, " << image.globals().at(0).size_bytes << " bytes\n";
  if (cumod::Context::device_count() == 0) return 0;
  const cumod::Module module = cumod::Context::primary(0).load(image);
  module.kernel("parent")({.block = 3});
  return module.global<int[]>("values").read().at(2) == 42 ? 0 : 1;
}
