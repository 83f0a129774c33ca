#include "support/references.hpp"

#include "gpu/fixture.hpp"

TEST_CASE_FIXTURE(Gpu, "a kernel reads the texture that is bound at its launch" * needs_sm(75)) {
  const cumod::Module module = gpu.load(cumod::Image::from_text(test::references_ptx));
  const cumod::Kernel sample = module.kernel("sample");
  const auto first = allocate_zeros<float>(1);
  const auto second = allocate_zeros<float>(1);
  module.bind_texture("input", gpu.texture(std::vector{1.0F, 2.0F}, 2, 1));
  sample({}, first);
  module.bind_texture("input", gpu.texture(std::vector{3.0F, 4.0F}, 2, 1));
  sample({}, second);
  CHECK(first.download() == std::vector{2.0F});
  CHECK(second.download() == std::vector{4.0F});

  // The coordinate 1.5 wraps to 0.5, which is halfway between the two texels.
  module.bind_texture(
      "input", gpu.texture(std::vector{3.0F, 4.0F}, 2, 1,
                           {.linear = true, .normalized_coordinates = true, .outside = CU_TR_ADDRESS_MODE_WRAP}));
  sample({}, first);
  CHECK(first.download() == std::vector{3.5F});
}

TEST_CASE_FIXTURE(Gpu, "a kernel writes the surface that is bound to its reference" * needs_sm(75)) {
  const cumod::Module module = gpu.load(cumod::Image::from_text(test::references_ptx));
  const cumod::Surface surface = gpu.surface<unsigned>(2, 1);
  surface.write(std::vector{1U, 2U});
  module.bind_surface("ns::output", surface);
  module.kernel("store")({}, 7U);
  CHECK(surface.download<unsigned>() == std::vector{1U, 7U});
}
