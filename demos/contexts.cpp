// Runs two images in two green contexts, the primary context and a created context, with one thread per context.
// Each context has its own copy of the globals.
#include <future>
#include <iostream>

#include <cumod/cumod.hpp>

int run_counter(const cumod::Context& context, const cumod::Image& image, int step) {
  const cumod::Module module = context.load(image);
  const cumod::Kernel advance = module.kernel("advance");
  const cumod::Stream stream = context.stream();
  module.global<int>("step").write(step, stream);
  for (int iteration = 0; iteration < 1000; ++iteration) advance({.stream = stream});
  return module.global<int>("counter").read(stream);
}

int main() try {
  const cumod::Image image_a = cumod::Image::open("globals_a.fatbin");
  const cumod::Image image_b = cumod::Image::open("globals_b.fatbin");
  std::vector<cumod::Context> contexts = cumod::Context::partition(0, 2);
  contexts.push_back(cumod::Context::primary(0));
  contexts.push_back(cumod::Context::create(cumod::Context::device_count() - 1));

  std::vector<std::future<std::pair<int, int>>> results(contexts.size());
  for (std::size_t index = 0; index < contexts.size(); ++index) {
    results[index] = std::async(std::launch::async, [&, index] {
      const int step = static_cast<int>(index) + 1;
      return std::pair(run_counter(contexts[index], image_a, step), run_counter(contexts[index], image_b, step));
    });
  }

  int expected = 0;
  for (std::size_t index = 0; index < contexts.size(); ++index) {
    const auto [counter_a, counter_b] = results[index].get();
    std::cout << contexts[index].name() << " (" << contexts[index].multiprocessors() << " SMs): " << counter_a
              << " and " << counter_b << '\n';
    expected += 1000;
    if (counter_a != 100 + expected || counter_b != -expected) return 1;
  }
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
