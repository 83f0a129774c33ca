// Two files define the globals `counter` and `step`. Each loaded module has its own copy, even if the file is the same.
#include <iostream>

#include <cumod/cumod.hpp>

int advance_counter(const cumod::Module& module, int step) {
  module.global<int>("step").write(step);
  module.kernel("advance")({.grid = 1, .block = 10});
  return module.global<int>("counter").read();
}

int main() try {
  const cumod::Context gpu = cumod::Context::primary(0);
  const cumod::Module module_a = gpu.load("globals_a.fatbin");
  const cumod::Module second_module_a = gpu.load("globals_a.fatbin");
  const cumod::Module module_b = gpu.load("globals_b.fatbin");

  const std::array counters{advance_counter(module_a, 1), advance_counter(second_module_a, 2),
                            advance_counter(module_b, 3)};
  std::cout << "counter is " << counters[0] << " in globals_a, " << counters[1]
            << " in a second instance of globals_a and " << counters[2] << " in globals_b.\n";
  return counters == std::array{110, 120, -30} ? 0 : 1;
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
