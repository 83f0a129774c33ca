#include "unit/fixture.hpp"

namespace {

using cumod::Image;

std::size_t get_array_size(const Image& image) {
  return cumod::compile(image, {90}).select({90}).global("bytes").size_bytes;
}

TEST_CASE("source takes options, and its instantiations are found by their name expressions") {
  const Image image = Image::from_source(
      "template <class T, int N> __global__ void fill(T*) {}\nusing Real = float;\n__device__ char bytes[SIZE];",
      {.options = {"-DSIZE=5"}, .instantiate = {"fill<Real, 2 * 2>", "fill<int, 1>"}});
  const cumod::Code code = cumod::compile(image, {90}).select({90});
  CHECK(code.global("bytes").size_bytes == 5);
  CHECK(code.kernel("fill<Real, 2*2>").name() == "fill<float, 4>");
  CHECK(code.kernel("fill<int, 1>").parameters.size() == 1);
}

TEST_CASE("an edited header never yields stale code, and an unchanged one is not compiled again") {
  for (const char* include : {"#include \"size.h\"", "#include <size.h>", "#define NAME \"size.h\"\n#include NAME"}) {
    const test::TemporaryDirectory directory;
    const test::Path header = directory.write("my include/size.h", "#define SIZE 1");
    const cumod::SourceOptions options{.options = {"-I" + header.parent_path().string()}};
    const test::Path path = directory.write("k.cu", std::string(include) + "\n__device__ char bytes[SIZE];");
    const Image image = Image::open(path, options);
    CHECK(get_array_size(image) == 1);
    const auto time = std::filesystem::last_write_time(header);
    test::write_file(header, "#define SIZE 2");
    std::filesystem::last_write_time(header, time);
    CHECK(get_array_size(image) == 2);
    const test::CompileCounter counter(&cumod::CompileStatistics::nvrtc_count);
    CHECK(get_array_size(Image::open(path, options)) == 2);
    CHECK(counter.get_count() == test::count_occurrences(include, "#define"));
    directory.write("size.h", "#define SIZE 3");
    CHECK(get_array_size(image) == 3);
  }
}

TEST_CASE("source may have CRLF, a byte-order mark or UTF-16 encoding") {
  const std::string text = "// caf\xC3\xA9\r\n__device__ char bytes[3];\r\n// no final newline";
  CHECK(get_array_size(Image::from_text("\xEF\xBB\xBF" + text, "K.CU")) == 3);
  std::string wide = "\xFF\xFE";
  for (const char character : std::string_view("__device__ char bytes[4];")) wide.append({character, '\0'});
  CHECK(get_array_size(Image::from_text(wide)) == 4);
}

TEST_CASE("an error in source is reported with its file and line") {
  CHECK_ERROR(cumod::compile(Image::from_source("\n__global__ void k() { oops; }", {}, "mine.cu"), {90}),
              compile_failed, "mine.cu(2)", "oops");
  CHECK_ERROR(cumod::compile(Image::from_source("texture<float, 2> old; __global__ void k() {}"), {90}), compile_failed,
              "Use texture and surface objects");
  CHECK_ERROR(cumod::compile(Image::from_source("__global__ void k() {}", {.instantiate = {"absent<1>"}}), {90}),
              compile_failed, "absent");
}

TEST_CASE("the log of a parent kernel with an error reports only that error") {
  const Image image = Image::from_source("__global__ void run() { run<<<1, 1>>>(); oops; }");
  CHECK_ERROR(cumod::compile(image, {90}), compile_failed, "oops", "1 error detected");
}

TEST_CASE("source that launches kernels is linked with the device runtime") {
  const Image image = Image::from_source("__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }");
  CHECK(cumod::compile(image, {90}).select({90}).kernel("parent").launches_children);
}

TEST_CASE("source can include the C standard headers") {
  CHECK(get_array_size(Image::from_source(R"(
    #include <assert.h>
    #include <float.h>
    #include <limits.h>
    #include <math.h>
    #include <stdbool.h>
    #include <stddef.h>
    #include <stdint.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    __device__ uint16_t bytes[CHAR_BIT];
    __global__ void run(float* values, size_t count) {
      assert(count < UINT32_MAX);
      memset(values, 0, count);
      printf("%f", fminf(*values, INFINITY) + FLT_MAX + M_PI + sqrt(count) + offsetof(int2, y));
    })")) == 16);
}

TEST_CASE("source can include the C++ standard headers, with or without a using-directive for std") {
  CHECK(get_array_size(Image::from_source(R"(
    #include <cassert>
    #include <cmath>
    #include <cstdint>
    #include <cstdio>
    #include <cstdlib>
    #include <limits>
    #include <type_traits>
    #include <utility>
    __device__ std::make_signed_t<std::uint32_t> bytes[std::numeric_limits<float>::digits];
    __global__ void qualified(float* value, std::size_t count) {
      std::pair<float, int> pair{std::sqrt(std::move(*value)), std::abs(-1)};
      std::printf("%f", std::pow(pair.first, 2) + std::log2(count) + std::isnan(*value));
    }
    using namespace std;
    __global__ void unqualified(float* value, size_t count, uint8_t shift) {
      *value = sqrt(move(*value)) + abs(*value) + isnan(*value) + max(count, count) + shift;
    })")) == 96);
}

TEST_CASE("a user's header takes precedence over the standard header of the same name") {
  const test::TemporaryDirectory directory;
  directory.write("include/math.h", "#define SIZE 7");
  const std::string text = "#include <math.h>\n__device__ char bytes[SIZE];";
  CHECK(get_array_size(Image::from_source(text, {.include_folders = {directory / "include"}})) == 7);
  CHECK(get_array_size(Image::from_source(text, {.options = {"-I" + (directory / "include").string()}})) == 7);
  directory.write("include/all.h", "#include \"math.h\"");
  const test::Path path = directory.write("k.cu", "#include \"include/all.h\"\n__device__ char bytes[SIZE];");
  CHECK(get_array_size(Image::open(path)) == 7);
}

TEST_CASE("the error for a missing header has the fix") {
  CHECK_ERROR(get_array_size(Image::from_source("#include <vector>")), compile_failed, "\"vector\"",
              "#ifndef __CUDACC_RTC__", "include_folders");
}

TEST_CASE("source is compiled for the architecture-specific target, unless an option or the caller specifies another") {
  const auto get_target_name = [](const Image& image, const char* target) {
    return cumod::compile(image, cumod::Target::parse(target)).codes().at(0).target().name();
  };
  CHECK(get_target_name(Image::from_source(R"(__global__ void k() { asm("wgmma.commit_group.sync.aligned;"); })"),
                        "sm_90") == "sm_90a");
  const std::string text = "__global__ void k() {}";
  CHECK(get_target_name(Image::from_source(text), "sm_89") == "sm_89");
  CHECK(get_target_name(Image::from_source(text, {.options = {"-arch=compute_80"}}), "sm_90") == "sm_90");
}

/// Returns source with a kernel `run` that needs more than 64 registers. `statement` is its last statement.
Image make_register_bound_source(std::vector<std::string> options, std::string_view statement = "") {
  return Image::from_source(fmt::format(R"(__global__ void run(volatile float* values) {{
    float copies[80];
    _Pragma("unroll") for (int index = 0; index < 80; ++index) copies[index] = values[index];
    _Pragma("unroll") for (int index = 0; index < 80; ++index) values[index] = copies[79 - index];
    {} }})",
                                        statement),
                            {.options = std::move(options)});
}

int get_register_count(const Image& cubin) { return cubin.codes().at(0).kernel("run").registers; }

TEST_CASE("a register limit in the options of source reaches ptxas") {
  CHECK(get_register_count(cumod::compile(make_register_bound_source({}), {90})) > 64);
  for (const std::vector<std::string>& options :
       std::vector<std::vector<std::string>>{{"--maxrregcount=32"},
                                             {"-maxrregcount", "32"},
                                             {"--ptxas-options=-O2,-maxrregcount=32"},
                                             {"-Xptxas", "-O2 --maxrregcount 32"}}) {
    CHECK(get_register_count(cumod::compile(make_register_bound_source(options), {90})) == 32);
  }
}

TEST_CASE("the lower of the register limits in SourceOptions and CompileOptions applies") {
  const Image image = make_register_bound_source({"--maxrregcount=40"});
  CHECK(get_register_count(cumod::compile(image, {90}, {.max_registers = 32})) == 32);
  CHECK(get_register_count(cumod::compile(image, {90}, {.max_registers = 48})) == 40);
}

TEST_CASE("the ptxas options of source apply when it is linked") {
  const Image other = Image::from_source("__global__ void other() {}");
  CHECK(get_register_count(cumod::link({other, make_register_bound_source({"--maxrregcount=32"})}, {90})) == 32);
  const Image parent = make_register_bound_source({"-Xptxas=-maxrregcount=64"}, "run<<<1, 1>>>(values);");
  CHECK(get_register_count(cumod::compile(parent, {90})) <= 64);
}

TEST_CASE("-lineinfo in the options of source gives a cubin with line information") {
  const Image image = Image::from_source("__global__ void k() {}", {.options = {"-lineinfo"}});
  CHECK(test::count_occurrences(test::compile_to_cubin_bytes(image, {90}), ".nv_debug_line_sass") > 0);
}

TEST_CASE("--Ofast-compile is passed to ptxas in a form that it accepts" * doctest::skip(CUDA_VERSION < 13000)) {
  CHECK(get_array_size(Image::from_source("__device__ char bytes[2];", {.options = {"--Ofast-compile=0"}})) == 2);
}

TEST_CASE("an option of source that cannot take effect is rejected") {
  const auto compile_with = [](const char* option) {
    return cumod::compile(Image::from_source("__global__ void k() {}", {.options = {option}}), {90});
  };
  for (const char* option : {"-dlto", "--optix-ir", "--maxrregcount=many", "--maxrregcount=256", "-Xptxas=-o,k.cubin"})
    CHECK_ERROR(compile_with(option), invalid_argument, "SourceOptions::options", option);
  CHECK_ERROR(compile_with("-Xptxas=--frobnicate"), compile_failed, "frobnicate");
}

TEST_CASE("source may include cuda.h for CUtensorMap") {
  const auto image =
      cumod::Image::from_source("#include <cuda.h>\n__global__ void k(const __grid_constant__ CUtensorMap map) {}");
  CHECK(cumod::compile(image, {90}).kernels().at(0).parameters.at(0).size == 128);
}

}  // namespace
