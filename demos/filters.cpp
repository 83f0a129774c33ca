// Runs three image-filter plugins in two contexts, then changes the layout of a struct in one and hot-reloads it.
// With --watch, it keeps running and reloads plugins/tone.cu and the other plugins whenever they change.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <thread>

#include <cumod/cumod.hpp>

using Bitmap = std::vector<float>;
using Filter = void(const float*, float*, int);
constexpr int width = 256;
constexpr int pixel_count = width * width;

void write_tone_plugin(const std::string& state_fields, const std::string& expression) {
  std::ofstream("plugins/tone.cu") << "__device__ struct State { " << state_fields << R"( } state;
__constant__ int width;

__global__ void apply(const float* in, float* out, int count) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index == 0) ++state.frame_count;
  if (index < count) out[index] = )"
                                   << expression << ";\n}\n";
}

Bitmap apply_filter(cumod::Registry& plugins, const cumod::Context& gpu, const std::string& plugin,
                    const Bitmap& input) {
  const auto out = gpu.allocate<float>(pixel_count);
  const auto apply = plugins.kernel<Filter>(gpu, plugin, "apply");
  apply({.grid = pixel_count / 256, .block = 256, .children = pixel_count / 256}, gpu.upload(input), out, pixel_count);
  Bitmap result = out.download();
  std::ofstream file(plugin + ".pgm", std::ios::binary);
  file << "P5 " << width << ' ' << width << " 255\n";
  for (const float value : result) file.put(static_cast<char>(std::lround(255 * std::clamp(value, 0.0F, 1.0F))));
  return result;
}

cumod::Changes wait_for_changes(cumod::Registry& plugins) {
  cumod::Changes changes;
  while ((changes = plugins.refresh()).empty()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  for (const auto& replaced : changes.replaced) {
    std::cout << replaced.plugin << " is now at version " << replaced.version << ".\n";
    for (const auto& [name, reason] : replaced.reset) std::cout << "  In " << name << ", " << reason << ".\n";
  }
  for (const auto& refused : changes.refused) std::cout << refused.error.what() << '\n';
  return changes;
}

[[noreturn]] void run_watch_loop(cumod::Registry& plugins, std::span<const cumod::Context> contexts,
                                 const Bitmap& input) {
  for (;; wait_for_changes(plugins)) {
    for (const std::string& plugin : plugins.names()) try {
        for (const cumod::Context& gpu : contexts) apply_filter(plugins, gpu, plugin, input);
      } catch (const cumod::Error& error) {
        std::cout << error.what() << '\n';
      }
    std::cout << "Wrote the .pgm files. Watching " << std::filesystem::absolute("plugins") << "; press Ctrl-C to exit."
              << std::endl;
  }
}

int main(int argc, char** argv) try {
  Bitmap input(pixel_count);
  for (std::size_t index = 0; index < pixel_count; ++index)
    input[index] = static_cast<float>(1 + std::sin(std::hypot(index % width, index / width) / 4)) / 2;

  const bool should_watch = argc > 1 && std::string_view(argv[1]) == "--watch";
  if (!should_watch || !std::filesystem::exists("plugins/tone.cu")) write_tone_plugin("int frame_count;", "in[index]");
  const std::array contexts{cumod::Context::primary(0), cumod::Context::create(0)};
  cumod::Registry plugins("plugins");
  plugins.require(cumod::Contract().kernel<Filter>("apply").global<int>("width"));
  plugins.on_load([](const std::string&, const cumod::Module& module) { module.global<int>("width").write(width); });

  if (should_watch) run_watch_loop(plugins, contexts, input);

  bool is_correct = true;
  const auto check_output = [&](const std::string& plugin, auto expected) {
    for (const cumod::Context& gpu : contexts) {
      const Bitmap result = apply_filter(plugins, gpu, plugin, input);
      for (int index = 0; index < pixel_count; ++index)
        is_correct &=
            std::abs(result[static_cast<std::size_t>(index)] - expected(index / width, index % width)) < 1e-5F;
    }
  };
  const auto get_input_pixel = [&](int row, int column) {
    return *(input.begin() + row * width + std::clamp(column, 0, width - 1));
  };
  check_output("tone", get_input_pixel);
  check_output("mosaic", [&](int row, int column) { return get_input_pixel(row / 16 * 16, column / 16 * 16); });
  check_output("blur", [&](int row, int column) {
    float sum = 0;
    for (int offset = -4; offset <= 4; ++offset) sum += get_input_pixel(row, column + offset);
    return sum / 9;
  });

  // A new field moves frame_count from offset 0 to offset 4.
  write_tone_plugin("float white = 1; int frame_count = 0;", "state.white - in[index]");
  wait_for_changes(plugins);
  check_output("tone", [&](int row, int column) { return 1 - get_input_pixel(row, column); });
  struct ToneState {
    float white;
    int frame_count;
  };
  for (const cumod::Context& gpu : contexts)
    is_correct &= plugins.global<ToneState>(gpu, "tone", "state").read().frame_count == 2;
  std::cout << (is_correct ? "blur, mosaic and tone match the host reference in both contexts, and the reload "
                             "moved frame_count with its value.\n"
                           : "FAILED: an output differs from the host reference, or the reload reset frame_count.\n");
  return is_correct ? 0 : 1;
} catch (const cumod::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
