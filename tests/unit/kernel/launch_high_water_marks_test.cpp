// What a launch requires of later versions of a plugin.
#include "unit/fixture.hpp"

namespace {

struct PluginKernel : FakeDriverFixture {
  /// Whether the registry accepts a version that allows 256 threads and has 16 KiB of static shared memory.
  bool accepts_smaller_version() {
    plugins.add("plugin", cumod::Image::from_source("__global__ void __launch_bounds__(256) run(float* out) {"
                                                    "  __shared__ volatile float tile[4096]; *out = tile[7]; }"));
    return plugins.refresh().replaced.size() == 1;
  }
  cumod::Kernel add_first_version() {
    plugins.add("plugin", cumod::Image::from_source("__global__ void run(float*) {}"));
    return plugins.kernel(gpu, "plugin", "run");
  }

  cumod::Registry plugins;
  cumod::Kernel kernel = add_first_version();
};

TEST_CASE_FIXTURE(PluginKernel, "a rejected launch or an occupancy query does not constrain a reload") {
  CHECK_ERROR(kernel({.grid = 3, .block = 512, .shared_bytes = 230'000, .cluster = 2}, nullptr), does_not_fit,
              "not a multiple of the cluster size");
  kernel.active_clusters({.grid = 2, .block = 512, .shared_bytes = 230'000, .cluster = 2});
  fake_driver::fail_next("cuLaunchKernel", CUDA_ERROR_INVALID_VALUE);
  CHECK_THROWS_AS(kernel({.block = 512, .shared_bytes = 230'000}, nullptr), cumod::Error);
  CHECK(accepts_smaller_version());
}

TEST_CASE_FIXTURE(PluginKernel, "a launch that a batch has recorded constrains a reload") {
  cumod::Batch batch(gpu);
  batch.launch(kernel, {.block = 512}, nullptr);
  CHECK_FALSE(accepts_smaller_version());
}

}  // namespace
