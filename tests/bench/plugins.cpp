#include "bench/chain.hpp"
#include "bench/loading.hpp"

namespace bench {

namespace {

constexpr const char* kernel_symbol = "_Z12iterate_mathILi0EEvPfi";

void compare_directory_opening(const cumod::Context& gpu) {
  const test::TemporaryDirectory directory;
  std::vector<test::Path> paths(1000);
  for (std::size_t index = 0; index < paths.size(); ++index)
    paths[index] = directory.write(fmt::format("{}.cubin", index), make_bulk_cubin(gpu, 0));
  const auto values = gpu.upload(std::array{0.0F});
  const auto time_first_launch = [&](auto launch) {
    values.fill(1);
    gpu.synchronize();
    const Stopwatch watch;
    const auto loaded = launch();
    check(cuStreamSynchronize(nullptr));
    const double time = watch.get_microseconds();
    require(values.download()[0] != 1, "the kernel of a plugin");
    return Time{time, time};
  };
  const auto launch_with_driver = [&] {
    std::vector<std::shared_ptr<CUlib_st>> libraries;
    for (const test::Path& path : paths) {
      CUlibrary library = nullptr;
      check(cuLibraryLoadFromFile(&library, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      libraries.emplace_back(library, cuLibraryUnload);
    }
    CUkernel kernel = nullptr;
    check(cuLibraryGetKernel(&kernel, libraries[500].get(), kernel_symbol));
    CUdeviceptr address = values.address();
    int count = 1;
    std::array<void*, 2> arguments{&address, &count};
    check(
        cuLaunchKernel(reinterpret_cast<CUfunction>(kernel), 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr));
    return libraries;
  };
  const auto launch_with_cumod = [&] {
    cumod::Registry plugins(directory.path());
    plugins.kernel(gpu, "500", "iterate_math<0>")({}, values, 1);
    return plugins;
  };
  const auto times = measure_alternating(
      5, {[&] { return time_first_launch(launch_with_driver); }, [&] { return time_first_launch(launch_with_cumod); }},
      1);
  report("Open 1,000 plugins and launch one", "cuLibraryLoadFromFile", times[0].done, times[1].done,
         {Target::faster, 20});
}

void time_reloads(const cumod::Context& gpu) {
  const test::TemporaryDirectory directory;
  directory.write("plugin.cubin", make_bulk_cubin(gpu, 0));
  cumod::Registry plugins(directory.path());
  const cumod::Kernel kernel = plugins.kernel(gpu, "plugin", "iterate_math<0>");
  const auto stamp = plugins.global<int>(gpu, "plugin", "stamp");
  int version = 0;
  const auto time_reload = [&] {
    const std::string content = make_bulk_cubin(gpu, ++version);
    const Stopwatch since_write;
    directory.write("plugin.cubin", content);
    while (since_write.get_microseconds() < 5e6) {
      const Stopwatch refresh;
      if (plugins.refresh().replaced.empty()) continue;
      const Time time{refresh.get_microseconds(), since_write.get_microseconds()};
      require(stamp.read() == version, "the global of a reloaded plugin");
      return time;
    }
    throw std::runtime_error("A rewritten plugin was not reloaded.");
  };
  const Time time = measure_alternating(41, {time_reload})[0];
  const std::string plugin = fmt::format("a plugin of {} kB", make_bulk_cubin(gpu, 0).size() / 1000);
  report_time("From writing " + plugin + " until it is live", time.done, 20'000);
  report_time("refresh() that swaps it in", time.host, 2000);

  const auto time_idle_refresh = [&] {
    return time_steps(100'000, nullptr, [&] { require(plugins.refresh().empty(), "an idle refresh"); });
  };
  report_time("refresh() with nothing ready", measure_alternating(11, {time_idle_refresh})[0].host, 0.1);
}

}  // namespace

void run_plugins(const cumod::Context& gpu) {
  cumod::Registry registry;
  registry.add("sequence", cumod::Image::open(test::get_module_path("sequence.fatbin")));
  Chain chain(gpu, {registry.kernel(gpu, "sequence", "step<0>")});
  compare_single_launches(chain, "One launch through a registry's handle", {Target::at_most, 1.05});
  compare_directory_opening(gpu);
  time_reloads(gpu);
}

}  // namespace bench
