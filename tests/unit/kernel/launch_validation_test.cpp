#include "kernel/launch_validation.hpp"

#include "support/test.hpp"

namespace {

using cumod::detail::Dimensions;
using cumod::detail::ValidatedLaunch;

/// A kernel and a GPU that exist only as descriptions.
struct DescribedKernel {
  DescribedKernel() {
    device.description = "Test GPU (sm_90)";
    device.max_shared_bytes = 1000;
    device.max_block_threads = 1024;
    device.max_block = {1024, 1024, 64};
    device.max_grid = {1000, 100, 10};
    device.has_clusters = true;
    info.registers = 96;
  }

  ValidatedLaunch validate(const cumod::Launch& launch) const {
    ValidatedLaunch validated;
    validate_launch(limits, launch, validated);
    return validated;
  }

  cumod::detail::Device device;
  cumod::KernelInfo info;
  cumod::detail::KernelLimits limits{"blur in filters.cubin", info, device, 10, 640, 900};
};

TEST_CASE_FIXTURE(DescribedKernel, "validation accepts each limit and rejects the next value") {
  const ValidatedLaunch validated = validate({.grid = {1000, 100, 10}, .block = {10, 64}, .shared_bytes = 900});
  CHECK(validated.grid == Dimensions{1000, 100, 10});
  CHECK(validated.block == Dimensions{10, 64, 1});
  CHECK(validated.shared_bytes == 900);
  CHECK(validated.attributes.is_default());
  CHECK_ERROR(validate({.grid = {1, 1, 11}}), does_not_fit, "Launch::grid is 1 x 1 x 11", "1000 x 100 x 10");
  CHECK_ERROR(validate({.block = 641}), does_not_fit,
              "blur in filters.cubin: Launch::block has 641 threads, which exceeds the kernel's maximum of 640 (96 "
              "registers per thread).");
  CHECK_ERROR(validate({.shared_bytes = 901}), does_not_fit, "901 bytes", "100 static bytes", "at most 900");
}

TEST_CASE_FIXTURE(DescribedKernel, "validation applies the required block and cluster sizes") {
  info.required_block = {32, 4};
  info.required_cluster = 16;
  const ValidatedLaunch validated = validate({.grid = 32});
  CHECK(validated.block == Dimensions{32, 4, 1});
  CHECK(validated.attributes.is_default());
  CHECK(has_non_portable_cluster(limits, validated));
  CHECK_ERROR(validate({.grid = 32, .block = 128}), does_not_fit, "Launch::block is 128 x 1 x 1", "32 x 4 x 1");
  CHECK_ERROR(validate({.grid = 32, .cluster = 8}), does_not_fit, "Launch::cluster is 8 x 1 x 1", "16 x 1 x 1");
}

TEST_CASE_FIXTURE(DescribedKernel, "a cooperative grid is limited by the SMs of the context") {
  CHECK_ERROR(validate({.cooperative = true}), unsupported, "Test GPU");
  device.has_cooperative_launch = true;
  CHECK_NOTHROW(check_cooperative_grid(limits, validate({.grid = 30, .cooperative = true}), 3));
  CHECK_ERROR(check_cooperative_grid(limits, validate({.grid = 31, .cooperative = true}), 3), does_not_fit, "31 blocks",
              "only 30 fit");
}

}  // namespace
