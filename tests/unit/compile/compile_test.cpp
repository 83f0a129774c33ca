#include "api/access.hpp"
#include "fake_driver/fake_driver.hpp"
#include "support/test.hpp"

namespace {

using cumod::Image;

constexpr cumod::Target sm_90{90};

TEST_CASE("compiled PTX has the same register counts as the output of ptxas") {
  const test::TemporaryDirectory directory;
  const test::Path ptx = test::get_module_path("basics_ptx.ptx");
  const test::Path ptxas = CUMOD_TOOLKIT_BIN "/ptxas";
  REQUIRE(test::run({ptxas, "-arch=sm_90", ptx, "-o", directory / "direct.cubin"}).status == 0);
  const Image direct = Image::open(directory / "direct.cubin");
  const cumod::Code actual = cumod::compile(Image::open(ptx), sm_90).select(sm_90);
  REQUIRE(actual.kernels().size() == direct.kernels().size());
  for (const cumod::KernelInfo& kernel : direct.kernels())
    CHECK(actual.kernel(kernel.symbol).registers == kernel.registers);
}

TEST_CASE("PTX for one SM keeps its suffix") {
  CHECK(cumod::compile(Image::open(test::get_fixture_path("row_softmax.ptx")), sm_90).codes().at(0).target().name() ==
        "sm_90a");
}

TEST_CASE("a register cap is applied to the PTX of a fatbin, and rejected for a cubin") {
  const Image image = Image::open(test::get_module_path("features.fatbin"));
  CHECK(cumod::compile(image, sm_90).select(sm_90).kernel("hungry").registers > 64);
  CHECK(cumod::compile(image, sm_90, {.max_registers = 32}).select(sm_90).kernel("hungry").registers == 32);
  CHECK_ERROR(cumod::compile(Image::open(test::get_module_path("basics_90.cubin")), sm_90, {.max_registers = 32}),
              invalid_argument, "PTX");
  CHECK_ERROR(cumod::compile(image, sm_90, {.max_registers = 300}), invalid_argument, "255");
}

TEST_CASE("a compile error contains the compiler's log") {
  const Image image = Image::from_text(test::make_counter_ptx(1, 0, ".entry broken() { frobnicate; }"), "bad.ptx");
  CHECK_ERROR(cumod::compile(image, sm_90), compile_failed, "bad.ptx does not compile for sm_90", "line 5",
              "frobnicate");
}

TEST_CASE("a compile error is not mistaken for an unsupported PTX version because of the text in the log") {
  const Image image =
      Image::from_text(test::make_counter_ptx(1, 0, ".entry k() { frobnicate; }"), "Unsupported .version");
  CHECK_ERROR(cumod::compile(image, sm_90), compile_failed, "frobnicate");
}

TEST_CASE("a target that ptxas does not support gives unsupported") {
  CHECK_ERROR(cumod::compile(Image::from_text(test::make_counter_ptx(1)), {990}), unsupported, "does not support",
              "sm_990");
}

TEST_CASE("a 64 KiB static array gets the hint to use extern __shared__") {
  const Image image = Image::from_text(test::make_counter_ptx(1, 0, R"(.entry big() {
    .shared .align 4 .b8 tile[65536];
    .reg .b32 r;
    ld.volatile.shared.u32 r, [tile + 65532];
    st.global.u32 [counter], r;
  })"));
  CHECK_ERROR(cumod::compile(image, sm_90), compile_failed, "extern __shared__", "48 KiB");
}

TEST_CASE("a parent is linked with the device runtime and the launch wrappers") {
  for (const char* name : {"dynamic_parallelism.fatbin", "dynamic_parallelism_ptx.ptx"}) {
    const cumod::Code code = cumod::compile(Image::open(test::get_module_path(name)), sm_90).select(sm_90);
    CHECK_FALSE(code.relocatable());
    CHECK(code.kernel("generation").launches_children);
    CHECK(code.globals().size() == 4);
    CHECK(test::count_occurrences(test::to_text(code.bytes()), "__cumod_refusals") > 0);
  }
}

TEST_CASE("without libcudadevrt.a the error lists the searched directories") {
  const fake_driver::Session session;
  const test::TemporaryDirectory empty;
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", empty.path());
  const cumod::Context gpu = cumod::Context::primary(0);
  CHECK_ERROR(gpu.load(test::get_module_path("dynamic_parallelism.fatbin")), link_failed, "libcudadevrt.a",
              empty.path(), "CUMOD_TOOLKIT");
  CHECK(gpu.load(test::get_module_path("dynamic_parallelism_linked.fatbin")).kernel("generation"));
}

TEST_CASE("without ptxas the driver compiles PTX and reports the parameter layouts") {
  const fake_driver::Session session;
  const test::TemporaryDirectory empty;
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", empty.path());
  const Image image = Image::open(test::get_module_path("basics_ptx.ptx"));
  CHECK(cumod::Context::primary(0).load(image).kernel("saxpy").info().registers == 32);
  CHECK(fake_driver::count_calls("cuModuleLoadDataEx") == 1);
  CHECK(fake_driver::count_calls("cuFuncGetParamInfo") == 4);
  CHECK_ERROR(cumod::compile(image, sm_90), unsupported, "no ptxas", empty.path());
}

TEST_CASE("a compile result is cached until its image is destroyed") {
  Image image = Image::from_text(test::make_counter_ptx(1));
  const std::weak_ptr result = cumod::detail::Access::get_pointer(cumod::compile(image, sm_90).codes().at(0));
  CHECK_FALSE(result.expired());
  image = {};
  CHECK(result.expired());
}

TEST_CASE("an image is compiled once for each target, however many contexts load it") {
  const fake_driver::Session session;
  const test::ScopedEnvironmentVariable no_cache("CUMOD_CACHE_MIB", "0");
  const test::CompileCounter counter(&cumod::CompileStatistics::ptxas_count);
  const Image image = Image::from_text(test::make_counter_ptx(1));
  for (const int device : {0, 1, 0, 1}) {
    CHECK(cumod::Context::create(device).load(image).code().target().sm == (device == 0 ? 90 : 86));
  }
  CHECK(counter.get_count() == 2);
}

}  // namespace
