#include <malloc.h>

#include "unit/fixture.hpp"

namespace {

using cumod::Image;

Image open_built_image(const char* name) { return Image::open(test::get_module_path(name)); }

TEST_CASE("cubins, PTX, LTO-IR, objects, archives and source link into one module") {
  const Image source =
      Image::from_source("namespace app { __device__ int gain; __device__ int shape(int x) { return x; } }");
  for (const char* caller : {"caller.fatbin", "caller.o"}) {
    for (const Image& callee :
         {open_built_image("callee.o"), open_built_image("libcallee.a"), open_built_image("callee_ptx.ptx"),
          open_built_image("callee_lto.o"), open_built_image("callee.ltoir"), source}) {
      CAPTURE(callee.name());
      const cumod::Code code = cumod::link({open_built_image(caller), callee}, {90}).select({90});
      CHECK_FALSE(code.relocatable());
      CHECK(code.kernel("call").parameters.size() == 2);
      CHECK(code.global("app::gain").size_bytes == 4);
    }
  }
}

TEST_CASE_FIXTURE(FakeDriverFixture, "an unresolved symbol is named with the input that needs it") {
  CHECK_ERROR(gpu.link({test::get_module_path("basics_rdc.fatbin"), test::get_module_path("caller.o")}), link_failed,
              "caller.o needs", "app::shape(int)", "app::gain");
  CHECK_ERROR(gpu.load(test::get_module_path("caller.fatbin")), link_failed, "app::shape(int)", "link()");
}

TEST_CASE("compile options apply to the PTX of units that import each other's symbols") {
  const Image cubin = cumod::compile(open_built_image("libunlinked.a"), {90}, {.line_info = true});
  CHECK(cubin.select({90}).kernel("call").parameters.size() == 2);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the units of an image are linked once for each target") {
  const test::ScopedEnvironmentVariable no_cache("CUMOD_CACHE_MIB", "0");
  const test::CompileCounter counter(&cumod::CompileStatistics::link_count);
  const Image archive = open_built_image("libunlinked.a");
  gpu.load(archive);
  gpu.load(archive);
  CHECK(counter.get_count() == 1);
}

TEST_CASE("a module of several sources is linked from its PTX for a newer GPU") {
  const cumod::Code code = cumod::compile(open_built_image("caller_units.fatbin"), {100}).select({100});
  CHECK(code.target().sm == 100);
  CHECK(code.kernel("call").parameters.size() == 2);
}

TEST_CASE("libcudadevrt.a is ignored as a link input, and rejected as the only input") {
  const Image runtime = Image::open(CUMOD_TOOLKIT_LIB "/libcudadevrt.a");
  const Image parent = open_built_image("dynamic_parallelism.o");
  CHECK(test::compile_to_cubin_bytes(cumod::link({parent, runtime}, {90}), {90}) ==
        test::compile_to_cubin_bytes(cumod::link({parent}, {90}), {90}));
  CHECK_ERROR(cumod::link({runtime}, {90}), invalid_argument, "libcudadevrt.a is the device runtime");
  CHECK_ERROR(cumod::compile(runtime, {90}), invalid_argument, "libcudadevrt.a is the device runtime");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the copy of the device runtime in a host file is neither selected nor linked") {
  const Image library = open_built_image("libdevice_launches.so");
  CHECK_ERROR(cumod::compile_units(library, {100}), incompatible_image, "has no code for sm_100");
  CHECK(library.select({90}).kernel("launch_once").launches_children);

  // The units of a program whose prelinked unit is for another GPU.
  const Image archive = Image::from_text(test::read_file(CUMOD_TOOLKIT_LIB "/libcudadevrt.a"));
  const std::string runtime = test::to_text(archive.select({90}).bytes());
  const std::string parent = test::read_file(test::get_module_path("dynamic_parallelism.o"));
  const auto make_member = [](const std::string& content) {
    return fmt::format("{:<48}{:<10}`\n{}{}", "member/", content.size(), content, content.size() % 2 == 0 ? "" : "\n");
  };
  const Image program = Image::from_text("!<arch>\n" + make_member(parent) + make_member(runtime));
  CHECK(cumod::compile_units(program, {90}).size() == 1);
  CHECK(test::compile_to_cubin_bytes(program, {90}) == test::to_text(gpu.load(program).code().bytes()));
}

TEST_CASE("a function that no kernel uses may have an unresolved import") {
  const Image source = Image::from_source(
      "__device__ int missing(); __device__ int unused() { return missing(); } __global__ void run() {}");
  CHECK(cumod::link({source}, {90}).kernels().size() == 1);
}

TEST_CASE("the linker's result code, and not an input's name, distinguishes compile errors from link errors") {
  const auto link_ptx = [](const char* code) {
    return cumod::link({Image::from_text(test::make_counter_ptx(1, 0, code), "ptxas_input.ptx")}, {90});
  };
  CHECK_ERROR(link_ptx(".entry k() { frobnicate; }"), compile_failed, "frobnicate");
  CHECK_ERROR(link_ptx(".extern .func __missing(); .entry k() { call __missing; }"), link_failed, "needs __missing");
}

TEST_CASE("failed links do not accumulate heap memory" * doctest::skip(sanitized_build)) {
  constexpr int link_count = 20;
  const auto get_heap_growth = [](const std::function<void(int)>& link) {
    link(0);
    const auto before = static_cast<std::ptrdiff_t>(mallinfo2().uordblks);
    for (int index = 1; index <= link_count; ++index) link(index);
    return (static_cast<std::ptrdiff_t>(mallinfo2().uordblks) - before) / link_count;
  };
  const auto make_ptx = [](int version, const char* code) {
    return Image::from_text(test::make_counter_ptx(version, 0, code));
  };
  constexpr std::ptrdiff_t max_bytes_per_link = 10'000;
  CHECK(get_heap_growth([&](int index) {
          const Image caller = make_ptx(index,
                                        ".extern .func missing(); .func helper() { call missing; }"
                                        ".entry run() { call helper; }");
          CHECK_ERROR(cumod::link({caller}, {90}), link_failed, "needs missing");
          CHECK_ERROR(cumod::link({open_built_image("caller.o"), make_ptx(index, "")}, {90}), link_failed,
                      "app::shape(int)");
        }) < max_bytes_per_link);
  CHECK(get_heap_growth([&](int /*index*/) {
          const Image table = make_ptx(0, ".extern .func missing(); .visible .global .u64 pointer = missing;");
          CHECK_ERROR(cumod::link({table}, {90}), link_failed, "needs missing");
        }) < max_bytes_per_link);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "an input that is not relocatable is rejected, and so is a symbol defined twice") {
  for (const char* linked_file : {"unit_a.o", "basics_90.cubin", "basics.fatbin"}) {
    CHECK_ERROR(gpu.link({test::get_module_path("callee.o"), test::get_module_path(linked_file)}), link_failed,
                linked_file, "not relocatable", "-rdc=true");
  }
  CHECK_ERROR(gpu.link({test::get_module_path("callee.o"), test::get_module_path("callee_ptx.ptx")}), link_failed,
              "callee.o and", "callee_ptx.ptx both define app::");
  CHECK_ERROR(gpu.link({}), invalid_argument, "nothing to link");
}

}  // namespace
