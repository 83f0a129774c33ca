#include "unit/fixture.hpp"

namespace {

using cumod::Image;

TEST_CASE_FIXTURE(FakeDriverFixture, "the next entry is loaded if the driver rejects one") {
  const test::Log log;
  const Image image = Image::open(test::get_module_path("basics.fatbin"));
  fake_driver::fail_next("cuModuleLoad", CUDA_ERROR_NO_BINARY_FOR_GPU);
  const cumod::Module module = gpu.load(image);
  CHECK(test::to_text(module.code().bytes()) != test::to_text(image.select({90}).bytes()));
  CHECK(module.load_kernels().size() == image.kernels().size());
  CHECK(log.count("was rejected") == 1);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the first error is thrown if the driver rejects every entry") {
  const Image image = Image::open(test::get_module_path("basics.fatbin"));
  fake_driver::fail_next("cuModuleLoad", CUDA_ERROR_NO_BINARY_FOR_GPU);
  fake_driver::fail_next("cuModuleLoadData", CUDA_ERROR_INVALID_PTX);
  CHECK_ERROR(gpu.load(image), incompatible_image, "The driver cannot load");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a cubin from nvcc -ewp is linked before it is loaded") {
  const Image image = Image::open(test::get_module_path("extensible.cubin"));
  CHECK(image.select({90}).relocatable());
  const test::ScopedEnvironmentVariable no_cache("CUMOD_CACHE_MIB", "0");
  const test::CompileCounter counter(&cumod::CompileStatistics::link_count);
  const cumod::Module module = gpu.load(image);
  CHECK(counter.get_count() == 1);
  CHECK_FALSE(module.code().relocatable());
  CHECK(module.kernel("peer").info().parameters.size() == 1);
}

TEST_CASE("LTO-IR without device-side launches links for a target that the device runtime lacks") {
  const Image image = cumod::link(
      {Image::open(test::get_module_path("caller.o")), Image::open(test::get_module_path("callee_lto.o"))}, {87});
  CHECK(image.select({87}).kernel("call").parameters.size() == 2);
}

TEST_CASE("a module of several sources without a parent lists each kernel and global once") {
  const Image image = Image::open(test::get_module_path("caller_units.fatbin"));
  CHECK(image.kernels().size() == 1);
  CHECK(image.globals().size() == 1);
}

}  // namespace
