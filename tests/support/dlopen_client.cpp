// A shared library with cumod inside, which keeps handles in statics.
#include <cumod/cumod.hpp>

extern "C" int round_trip(int value) {
  static const cumod::Context gpu = cumod::Context::primary(0);
  static cumod::Registry plugins;
  plugins.add("plugin",
              cumod::Image::from_text(".version 8.0\n.target sm_75\n.address_size 64\n.visible .global .u32 word;"));
  static const auto word = plugins.global<int>(gpu, "plugin", "word");
  static const auto large = gpu.upload(std::vector(2 << 20, value));  // Several threads copy it.
  word.write(large.download().back() == large.read_at(0, 1)[0] ? value : -1);
  return word.read();
}
