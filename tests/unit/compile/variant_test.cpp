#include "unit/fixture.hpp"

namespace {

using cumod::Image;

std::size_t compile_and_get_size(const Image& image) {
  return cumod::compile(image, {90}).select({90}).global("bytes").size_bytes;
}

TEST_CASE("a header in memory replaces a file or a standard header, and can include files") {
  const test::TemporaryDirectory directory;
  directory.write("size.h", "#error The file was included.");
  const test::Path base = directory.write("base.h", "#define BASE 10");
  const test::Path path =
      directory.write("k.cu", "#include \"size.h\"\n#include <math.h>\n__device__ char bytes[BASE + A + B];");
  const auto compile_with = [&](int value) {
    return compile_and_get_size(Image::open(
        path,
        {.headers = {{"size.h", fmt::format("#include <base.h>\n#define A {}", value)}, {"math.h", "#define B 100"}}}));
  };
  CHECK(compile_with(1) == 111);
  CHECK(compile_with(2) == 112);
  test::write_file(base, "#define BASE 20");
  CHECK(compile_with(2) == 122);
}

TEST_CASE("a header in memory with an empty name or a NUL byte is rejected") {
  CHECK_ERROR(Image::from_source("", {.headers = {{"", "int x;"}}}), invalid_image, "SourceOptions::headers",
              "empty name");
  CHECK_ERROR(Image::from_source("", {.headers = {{"a.h", std::string(1, '\0')}}}), invalid_image, "\"a.h\"", "NUL");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "each input of load_all has its own options, and messages name them") {
  const test::TemporaryDirectory directory;
  const test::Path path = directory.write("k.cu", "__device__ char bytes[SIZE];");
  const Image ptx = Image::from_text(test::make_counter_ptx(1), "counter.ptx");
  const std::vector<cumod::LoadResult> results = gpu.load_all({{path, {.options = {"-DSIZE=2"}}},
                                                               {path, {.options = {"-DSIZE=-1"}}},
                                                               {ptx, {.line_info = true}},
                                                               ptx,
                                                               {ptx, {.max_registers = 300}}});
  CHECK(results[0].name == path.string() + " [-DSIZE=2]");
  CHECK(results[0].module.code().global("bytes").size_bytes == 2);
  CHECK_ERROR(results[0].module.kernel("absent"), not_found, "k.cu [-DSIZE=2]");
  CHECK_CONTAINS(results[1].error.value().what(), "k.cu [-DSIZE=-1] does not compile");
  const auto has_line_info = [](const cumod::LoadResult& result) {
    return test::count_occurrences(test::to_text(result.module.code().bytes()), ".nv_debug_line_sass") > 0;
  };
  CHECK(results[2].name == "counter.ptx [-lineinfo]");
  CHECK(has_line_info(results[2]));
  CHECK(results[3].name == "counter.ptx");
  CHECK_FALSE(has_line_info(results[3]));
  CHECK_CONTAINS(results[4].error.value().what(), "max_registers is 300");
  CHECK_ERROR(gpu.link({ptx, {ptx, {.line_info = true}}}), invalid_argument, "counter.ptx [-lineinfo]",
              "CompileOptions");
}

TEST_CASE("variants that differ only in a header in memory or late in long options have different names") {
  const auto get_name = [](const cumod::SourceOptions& options) { return cumod::Input("k.cu", options).name(); };
  CHECK(get_name({.headers = {{"a.h", "1"}}}) != get_name({.headers = {{"a.h", "2"}}}));
  const std::string long_option = "-D" + std::string(1000, 'A');
  CHECK(get_name({.options = {long_option, "-DB=1"}}) != get_name({.options = {long_option, "-DB=2"}}));
  CHECK(get_name({.options = {long_option}}).size() < 200);
  CHECK(get_name({.options = {"-D\x1B"}}) == "k.cu [-D\\x1b]");
}

/// Source whose header is large enough to be precompiled, but consists mostly of a comment.
struct PrecompiledHeaderFixture {
  test::TemporaryDirectory directory;
  test::Path path =
      directory.write("k.cu", "// A comment.\n#include <library.h>\n__device__ char bytes[base + SIZE + __LINE__];");
  test::CompileCounter hits{&cumod::CompileStatistics::precompiled_header_hit_count};

  void write_header(std::string_view base) const {
    directory.write("library.h", fmt::format("/*{}*/\nconstexpr int base = {};\n", std::string(1 << 20, ' '), base));
  }
  std::size_t compile_with(std::vector<std::string> options) const {
    return compile_and_get_size(Image::open(path, {.options = std::move(options)}));
  }
};

TEST_CASE_FIXTURE(PrecompiledHeaderFixture, "variants share a precompiled header until a header is edited" *
                                                doctest::skip(CUDA_VERSION < 12080)) {
  write_header("100");
  for (const std::size_t size : {10U, 20U, 30U}) CHECK(compile_with({fmt::format("-DSIZE={}", size)}) == 103 + size);
  CHECK(hits.get_count() == 2);  // For the code and for the types.
  const auto time = std::filesystem::last_write_time(directory / "library.h");
  write_header("200");
  std::filesystem::last_write_time(directory / "library.h", time);
  CHECK(compile_with({"-DSIZE=40"}) == 243);
  CHECK(hits.get_count() == 2);  // For the code and for the types.
}

TEST_CASE_FIXTURE(PrecompiledHeaderFixture, "relocatable variants of one file with static symbols can be linked") {
  write_header("1; static __device__ int counter");
  test::write_file(path, "#include <library.h>\n__global__ void KERNEL_NAME() { ++counter; }");
  std::vector<Image> variants;
  for (const std::string name : {"a", "b", "c"})
    variants.push_back(Image::open(path, {.options = {"-DKERNEL_NAME=" + name}}));
  CHECK(cumod::link(variants, {90}).select({90}).kernel("c").parameters.empty());
  CHECK(hits.get_count() == 0);
}

TEST_CASE_FIXTURE(PrecompiledHeaderFixture, "a macro that a header uses through another macro is defined before it") {
  write_header("OUTER");
  for (const std::size_t value : {10U, 20U, 30U})
    CHECK(compile_with({"-DSIZE=1", "-DOUTER=INNER", fmt::format("-DINNER={}", value)}) == value + 4);
  CHECK(hits.get_count() == 0);
}

}  // namespace
