#include <spdlog/fmt/fmt.h>

#include <ctime>
#include <iostream>

#include "api/access.hpp"
#include "bench/measure.hpp"
#include "bench/table.hpp"
#include "compile/backends/nvrtc.hpp"
#include "compile/backends/nvrtc_library.hpp"
#include "image/image.hpp"
#include "image/typed_lookup.hpp"
#include "support/text.hpp"

namespace bench {
namespace {

namespace detail = cumod::detail;

constexpr cumod::Target compile_target{90};

constexpr const char* reduction_source = R"(#include <cub/block/block_reduce.cuh>
template <int block_size>
__global__ void reduce(int* values) {
  using Reduction = cub::BlockReduce<int, block_size>;
  __shared__ typename Reduction::TempStorage storage;
  const int sum = Reduction(storage).Sum(values[threadIdx.x] * SCALE_FACTOR);
  if (threadIdx.x == 0) *values = sum;
}
)";

/// Returns the CPU time of the process during `action`.
template <class Action>
Time measure_cpu_time(Action action) {
  const std::clock_t start = std::clock();
  action();
  const double microseconds = static_cast<double>(std::clock() - start) * 1e6 / CLOCKS_PER_SEC;
  return {microseconds, microseconds};
}

cumod::SourceOptions make_variant_options(int index, bool with_types = false) {
  return {.options = {fmt::format("-DSCALE_FACTOR={}", index + 2)},
          .instantiate = {fmt::format("reduce<{}>", 32 * (index + 1))},
          .with_types = with_types};
}

/// Returns the first kernel in `ptx`. The names of static variables differ between compilations.
std::string extract_kernel(const std::string& ptx) {
  const std::size_t start = ptx.find(".entry");
  return ptx.substr(start, ptx.find("\n}", start) - start);
}

struct TimedPtx {
  double microseconds;
  std::string ptx;
};

TimedPtx compile_with_nvrtc(int index) {
  const detail::Nvrtc nvrtc = detail::Nvrtc::select(detail::make_offline_request(compile_target), "reduce.cu");
  const cumod::SourceOptions options = make_variant_options(index);
  detail::NvrtcJob job{reduction_source, "reduce.cu", options.options, {}, options.instantiate};
  job.options.insert(job.options.end(), {"-arch=compute_90a", "-std=c++20"});
  if (nvrtc.get_version() >= std::pair(12, 9)) job.options.emplace_back("--no-cache");
  for (const test::Path& directory : detail::find_toolkit_include_directories(nvrtc.get_file().toolkit))
    job.options.push_back("-I" + directory.string());
  std::string ptx;
  const Time time = measure_cpu_time([&] { ptx = nvrtc.compile(job).output; });
  return {time.done, ptx};
}

TimedPtx compile_with_cumod(int index, bool with_types = false) {
  const auto image = cumod::Image::from_source(reduction_source, make_variant_options(index, with_types), "reduce.cu");
  const detail::CodeState& source = *detail::Access::get_state(image).codes.front();
  detail::CodePointer ptx;
  const Time time =
      measure_cpu_time([&] { ptx = compile_to_ptx(source, detail::make_offline_request(compile_target), false); });
  return {time.done, test::to_text(ptx->get_bytes().get_view())};
}

/// Each compilation runs in a new process with an empty cache.
void run_single_compilation() {
  const auto measure_scenario = [](const char* name) {
    cumod::clear_cache();
    const double microseconds = std::stod(test::run_in_new_process(name).output);
    return Time{microseconds, microseconds};
  };
  const auto times =
      measure_alternating(9, {[&] { return measure_scenario("nvrtc"); }, [&] { return measure_scenario("cumod"); }}, 1);
  report("A single compilation of a CUB kernel, without types", "NVRTC", times[0].done, times[1].done,
         {Target::at_most, 1.1});
  cumod::clear_cache();
}

void run_precompiled_headers(bool with_types) {
  const std::string suffix = with_types ? ", with types" : ", without types";
  constexpr int variant_count = 16;
  compile_with_cumod(0, with_types);
  report("The second variant, which precompiles the header" + suffix, "NVRTC", compile_with_nvrtc(1).microseconds,
         compile_with_cumod(1, with_types).microseconds);
  TimedPtx slowest{};
  int slowest_index = 0;
  for (int index = 2; index < variant_count; ++index) {
    TimedPtx result = compile_with_cumod(index, with_types);
    if (result.microseconds <= slowest.microseconds) continue;
    slowest = std::move(result);
    slowest_index = index;
  }
  const TimedPtx baseline = compile_with_nvrtc(slowest_index);
  require(extract_kernel(slowest.ptx) == extract_kernel(baseline.ptx), "the kernel from a precompiled header");
  report("The slowest of the other 14 variants" + suffix, "NVRTC", baseline.microseconds, slowest.microseconds,
         {Target::faster, 3});
}

void run_portable_cache(const test::TemporaryDirectory& root) {
  const std::vector<std::pair<const char*, test::Path>> inputs{
      {"source", root.write("source/half.cu", "#include <cuda_fp16.h>\n__global__ void k(__half* x) { *x = 1; }")},
      {"PTX", test::get_module_path("bulk.ptx")},
      {"a parent", test::get_module_path("dynamic_parallelism.fatbin")}};
  const test::Path directory = root / "portable";
  for (const auto& input : inputs) {
    const auto compile_with = [&](const cumod::CompilerSettings& settings) {
      cumod::set_compiler_settings(settings);
      return measure_cpu_time([&] { cumod::compile(cumod::Image::open(input.second), compile_target); });
    };
    compile_with({.portable_cache_directory = directory, .write_portable_cache = true});
    const auto times = measure_alternating(41, {[&] { return compile_with({.forbid_compilation = true}); },
                                                [&] {
                                                  return compile_with({.cache_directory = root / "empty",
                                                                       .portable_cache_directory = directory,
                                                                       .forbid_compilation = true});
                                                }});
    report(fmt::format("A hit in the portable cache for {}", input.first), "the private cache", times[0].done,
           times[1].done, {Target::at_most, 1.2});
  }
  cumod::set_compiler_settings({});
}

void print_compilation_time(bool with_types) {
  const Stopwatch watch;
  cumod::compile(cumod::Image::open(detail::get_environment_variable("CUMOD_BENCH_SOURCE"), {.with_types = with_types}),
                 compile_target);
  std::cout << watch.get_microseconds();
}

/// Each compilation runs in a new process with an empty cache.
void run_type_compilation(const test::TemporaryDirectory& root) {
  const std::vector<std::pair<const char*, std::string>> sources{
      {"one small kernel", test::read_file(CUMOD_MODULE_SOURCES "/layouts.cu")},
      {"half and fp8 kernels", test::read_file(CUMOD_MODULE_SOURCES "/typed.cu")},
      {"a parent", test::read_file(CUMOD_MODULE_SOURCES "/../demos/mandelbrot.cu")},
      {"a CUB kernel",
       fmt::format("#define SCALE_FACTOR 2\n{}template __global__ void reduce<256>(int*);", reduction_source)}};
  for (const auto& source : sources) {
    const test::Path path = root.write("cold.cu", source.second);
    const auto compile_source = [&](bool with_types) {
      cumod::clear_cache();
      const char* scenario = with_types ? "with types" : "without types";
      return Time{0, std::stod(test::run_in_new_process(scenario, {"CUMOD_BENCH_SOURCE=" + path.string()}).output)};
    };
    const auto times =
        measure_alternating(9, {[&] { return compile_source(false); }, [&] { return compile_source(true); }}, 1);
    report(fmt::format("Wall time of a cold compilation with types: {}", source.first), "without types", times[0].done,
           times[1].done, {Target::at_most, 1.3});
  }
}

/// Measures cumod's part of a load, to which the driver's adds equally with and without types.
void run_type_loading(const test::TemporaryDirectory& root) {
  for (const int kernel_count : {1, 256}) {
    std::string source = "struct Settings { int count; float gain; };\n";
    for (int index = 0; index < kernel_count; ++index)
      source += fmt::format(
          "extern \"C\" __global__ void k{}(float* out, Settings settings) {{ *out = settings.gain; }}\n", index);
    const auto write_cubin = [&](bool with_types) {
      return root.write(
          fmt::format("{}.cubin", with_types),
          test::compile_to_cubin_bytes(cumod::Image::from_source(source, {.with_types = with_types}), compile_target));
    };
    const std::array paths{write_cubin(false), write_cubin(true)};
    for (const bool looks_up : {false, true}) {
      const auto read_module = [&](const test::Path& path) {
        constexpr int repetition_count = 50;
        const Stopwatch watch;
        for (int repetition = 0; repetition < repetition_count; ++repetition) {
          const cumod::Code code = cumod::Image::open(path).select(compile_target);
          if (looks_up) make_signature(detail::Access::get_state(code), code.kernel("k0"));
        }
        return Time{0, watch.get_microseconds() / repetition_count};
      };
      const auto times =
          measure_alternating(41, {[&] { return read_module(paths[0]); }, [&] { return read_module(paths[1]); }});
      report(fmt::format("Wall time to read a cubin of {} with types{}",
                         detail::pluralize(static_cast<std::size_t>(kernel_count), "kernel"),
                         looks_up ? ", and look one up" : ""),
             "without types", times[0].done, times[1].done);
    }
  }
}

}  // namespace
}  // namespace bench

int main(int count, char** arguments) try {
  test::add_scenario("nvrtc", [] { std::cout << bench::compile_with_nvrtc(0).microseconds; });
  test::add_scenario("cumod", [] { std::cout << bench::compile_with_cumod(0).microseconds; });
  test::add_scenario("with types", [] { bench::print_compilation_time(true); });
  test::add_scenario("without types", [] { bench::print_compilation_time(false); });
  if (count == 3 && std::string_view(arguments[1]) == "--scenario") return test::run_scenario(arguments[2]);
  const test::TemporaryDirectory root;
  const test::ScopedEnvironmentVariable cache("CUMOD_CACHE_DIR", root / "private");
  fmt::print("CPU time in microseconds, unless a row says otherwise.\n\n");
  bench::print_table_header();
  bench::run_single_compilation();
  bench::run_precompiled_headers(false);
  bench::run_precompiled_headers(true);
  bench::run_portable_cache(root);
  bench::run_type_compilation(root);
  bench::run_type_loading(root);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
