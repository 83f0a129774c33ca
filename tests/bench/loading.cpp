#include <malloc.h>
#include <spdlog/fmt/fmt.h>

#include "bench/loading.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

void check_stamp(CUmodule module, int expected) {
  CUdeviceptr address = 0;
  int stamp = 0;
  check(cuModuleGetGlobal(&address, nullptr, module, "stamp"));
  check(cuMemcpyDtoH(&stamp, address, sizeof stamp));
  require(stamp == expected, "the global of a loaded module");
}

/// Files of one module, each with another value in its `stamp`.
struct Files {
  std::vector<test::Path> paths;
  int first_stamp = 0;
};

/// The driver takes twice a module's size from the heap, and loads more than twice as fast if those pages are there
/// already. That would depend on what the previous variant freed, so each turn starts by making one of two states.
class Heap {
 public:
  enum State { fresh, used };

  explicit Heap(State state) {
    ::malloc_trim(0);
    if (state == fresh) return;
    std::vector<std::vector<char>> blocks(4096, std::vector<char>(64 << 10, 1));
    top_ = std::move(*std::ranges::max_element(blocks, std::less(), [](const auto& block) { return block.data(); }));
  }

  static const char* get_name(State state) { return state == fresh ? "fresh heap" : "used heap"; }

 private:
  std::vector<char> top_;  ///< Keeps the free blocks below it from going back to the system.
};

Time load_by_driver(const Files& files, Heap::State state) {
  const Heap heap(state);
  std::vector<CUmodule> modules(files.paths.size());
  const Stopwatch watch;
  for (std::size_t index = 0; index < modules.size(); ++index)
    check(cuModuleLoad(&modules[index], files.paths[index].c_str()));
  const double time = watch.get_microseconds();
  int stamp = files.first_stamp;
  for (CUmodule module : modules) {
    check_stamp(module, stamp++);
    check(cuModuleUnload(module));
  }
  return {time, time};
}

Time load_by_cumod(const cumod::Context& gpu, const Files& files, Heap::State state, bool together = true) {
  const Heap heap(state);
  std::vector<cumod::LoadResult> results;
  const Stopwatch watch;
  if (together) {
    results = gpu.load_all(files.paths);
  } else {
    for (const test::Path& path : files.paths) results.push_back({{}, gpu.load(path), {}});
  }
  const double time = watch.get_microseconds();
  int stamp = files.first_stamp;
  for (const cumod::LoadResult& result : results) check_stamp(result.module.native(), stamp++);
  results.clear();
  gpu.release_dropped();
  return {time, time};
}

constexpr int blank_stamp = 123456789;

std::string apply_stamp(const std::string& cubin, int stamp) {
  const auto bytes = [](const int& value) { return test::to_text(std::as_bytes(std::span(&value, 1))); };
  return cumod::detail::replace_all(cubin, bytes(blank_stamp), bytes(stamp));
}

/// Each file gets its own name for `kernel`. Over modules that differ only late, the driver's time for one load grows
/// with the number that are loaded.
std::string rename_kernels(const std::string& code, std::string_view kernel, int number) {
  return cumod::detail::replace_all(code, kernel, fmt::format("k{:0{}}", number, kernel.size() - 1));
}

void compare_loading(const cumod::Context& gpu, const std::string& cubin, std::string_view kernel,
                     int file_count = 200) {
  const test::TemporaryDirectory directory;
  Files files;
  for (int index = 0; index < file_count; ++index)
    files.paths.push_back(
        directory.write(fmt::format("{}.cubin", index), rename_kernels(apply_stamp(cubin, index), kernel, index)));
  for (const Heap::State heap : {Heap::fresh, Heap::used}) {
    const auto times = measure_alternating(
        21,
        {[&] { return load_by_driver(files, heap); }, [&] { return load_by_cumod(gpu, files, heap); },
         [&] { return load_by_cumod(gpu, files, heap, false); }},
        1);
    const std::string work =
        fmt::format("{} cubins of {} kB, {}", file_count, cubin.size() / 1000, Heap::get_name(heap));
    report("load_all of " + work, "cuModuleLoad", times[0].done, times[1].done, {Target::at_most, 1.2});
    report("The same, one load each", "cuModuleLoad", times[0].done, times[2].done, {Target::at_most, 1.2});
  }
}

}  // namespace

std::string make_bulk_cubin(const cumod::Context& gpu, int stamp) {
  static const std::string cubin =
      test::compile_to_cubin_bytes(cumod::Image::open(test::get_module_path("bulk.ptx")), gpu.device().target);
  return apply_stamp(cubin, stamp);
}

void run_loading(const cumod::Context& gpu) {
  compare_loading(gpu, make_bulk_cubin(gpu, blank_stamp), "iterate_math");
  const std::string small = test::make_counter_ptx(1, 0, fmt::format(".visible .global .u32 stamp = {};", blank_stamp));
  compare_loading(gpu, test::compile_to_cubin_bytes(cumod::Image::from_text(small), gpu.device().target), "bump");
  const std::string large = small + ".visible .global .u32 table[5000000] = {1};";
  compare_loading(gpu, test::compile_to_cubin_bytes(cumod::Image::from_text(large), gpu.device().target), "bump", 4);
}

void run_compiling(const cumod::Context& gpu) {
  const test::TemporaryDirectory directory;
  const std::string ptx = test::read_file(test::get_module_path("bulk.ptx"));
  int stamp = 0;
  const auto unseen_files = [&] {
    Files files{{}, stamp};
    for (int index = 0; index < 16; ++index, ++stamp) {
      const std::string text = cumod::detail::replace_all(ptx, std::to_string(blank_stamp), std::to_string(stamp));
      files.paths.push_back(directory.write(fmt::format("{}.ptx", stamp), rename_kernels(text, "iterate_math", stamp)));
    }
    return files;
  };
  Files drivers;
  Files ours;
  auto times = measure_alternating(3,
                                   {[&] { return load_by_driver(drivers = unseen_files(), Heap::fresh); },
                                    [&] { return load_by_cumod(gpu, ours = unseen_files(), Heap::fresh); }},
                                   0);
  report(fmt::format("16 PTX modules of {} kB, cold", ptx.size() / 1000), "the driver's JIT", times[0].done,
         times[1].done, {Target::faster, 10});
  for (const Heap::State heap : {Heap::fresh, Heap::used}) {
    times = measure_alternating(
        21, {[&] { return load_by_driver(drivers, heap); }, [&] { return load_by_cumod(gpu, ours, heap); }});
    report(fmt::format("The same, warm, {}", Heap::get_name(heap)), "the driver's cache", times[0].done, times[1].done,
           {Target::faster, 3});
  }
}

void run_module_sizes(const cumod::Context& gpu) {
  const test::TemporaryDirectory directory;
  for (const int count : {1, 100, 5000}) {
    std::vector<std::string> symbols;
    std::string kernels;
    for (int index = 0; index < count; ++index) {
      symbols.push_back(fmt::format("_Z7k{:06}i", index));
      kernels += fmt::format(".visible .entry {}(.param .u32 amount) {{ red.global.add.u32 [counter], {}; }}\n",
                             symbols.back(), index);
    }
    const test::Path path = directory.write(
        "many.cubin", test::compile_to_cubin_bytes(cumod::Image::from_text(test::make_counter_ptx(1, 0, kernels)),
                                                   gpu.device().target));
    const auto by_driver = [&] {
      const Stopwatch watch;
      CUmodule module = nullptr;
      CUfunction function = nullptr;
      check(cuModuleLoad(&module, path.c_str()));
      for (const std::string& symbol : symbols) check(cuModuleGetFunction(&function, module, symbol.c_str()));
      const double time = watch.get_microseconds();
      check(cuModuleUnload(module));
      return Time{time, time};
    };
    const auto by_cumod = [&] {
      const Stopwatch watch;
      std::optional module = gpu.load(path);
      for (const std::string& symbol : symbols) module->kernel(std::string_view(symbol).substr(3, 7));
      const double time = watch.get_microseconds();
      module->kernel(symbols.back())({}, 0);
      require(module->global<int>("counter").read() == count - 1, "the last kernel of a module");
      module.reset();
      gpu.release_dropped();
      return Time{time, time};
    };
    const auto times = measure_alternating(count > 1000 ? 3 : 21, {by_driver, by_cumod}, 1);
    report(fmt::format("Load a module and find its {}", cumod::detail::pluralize(symbols.size(), "kernel")),
           "cuModuleGetFunction", times[0].done, times[1].done);
  }
}

}  // namespace bench
