#include "gpu/fixture.hpp"

namespace {

TEST_CASE_FIXTURE(Gpu, "static, anonymous, managed and template symbols resolve in every input format") {
  const test::TemporaryDirectory directory;
  const std::string cubin =
      test::compile_to_cubin_bytes(cumod::Image::open(test::get_module_path("basics.fatbin")), gpu.device().target);
  const std::vector<cumod::Input> inputs{test::get_module_path("basics.fatbin"),
                                         directory.write("basics.cubin", cubin),
                                         cumod::Image::from_text(cubin),
                                         test::get_module_path("basics_ptx.ptx"),
                                         test::get_module_path("basics_rdc.fatbin"),
                                         test::get_module_path("basics_lines.ptx")};
  for (const cumod::LoadResult& loaded : gpu.load_all(inputs)) {
    CAPTURE(loaded.name);
    const cumod::Module& module = loaded.module;
    const auto out = allocate_zeros<int>(1);
    module.global<int>("hidden").write(21);
    module.kernel("file_local")({}, out);
    CHECK(out.download()[0] == 21);
    module.kernel("anonymous")({}, out);
    CHECK(module.global<int>("nameless").read() == 14);

    module.global<int>("shared_total").write(100);
    module.kernel("add")({.grid = 2, .block = 5}, 3);
    CHECK(module.global<int>("counter").read() == 37);
    CHECK(module.global<int>("shared_total").read() == 130);

    const auto values = gpu.upload(std::vector{1.0, 2.0});
    module.global<double>("seed<double>").write(0.5);
    module.kernel("ns::scale<double>")({.block = 2}, values, 3.0, 2);
    CHECK(values.download() == std::vector{3.5, 6.5});
  }
}

TEST_CASE_FIXTURE(Gpu, "global arrays support whole, ranged and byte-wise writes") {
  const auto weights = basics.global<std::array<float, 9>>("weights");
  weights.write({1, 1, 1, 1, 1, 1, 1, 1, 1});
  weights.write_at(7, std::array{10.0F, 20.0F});
  basics.global<double[100]>("table").fill(100);
  const float w_component = 1000;
  basics.global("corner").write_bytes(std::as_bytes(std::span(&w_component, 1)), 3 * sizeof w_component);
  const auto sum = allocate_zeros<float>(1);
  basics.kernel("apply_weights")({}, sum);
  CHECK(sum.download()[0] == 1137);
  CHECK(weights.read_at(6, 2) == std::vector{1.0F, 10.0F});

  CUdeviceptr address = 0;
  std::size_t size = 0;
  const auto current = gpu.push_current();
  REQUIRE(DRIVER(cuModuleGetGlobal)(&address, &size, basics.native(), "weights") == CUDA_SUCCESS);
  CHECK(weights.address() == address);
  CHECK(weights.size_bytes() == size);
}

TEST_CASE_FIXTURE(Gpu, "each loaded module has its own copy of a global with the same name") {
  const auto image = cumod::Image::open(test::get_module_path("basics.fatbin"));
  const std::array modules{gpu.load(image), gpu.load(image), cumod::Context::create(0).load(image)};
  const cumod::Module other_module = gpu.load(cumod::Image::from_text(test::make_counter_ptx(1000)));
  other_module.kernel("bump")({});
  int amount = 0;
  for (const cumod::Module& module : modules) module.kernel("add")({}, ++amount);
  for (const cumod::Module& module : modules) {
    CHECK(module.global<int>("counter").read() == 7 + 4 - amount);
    CHECK(module.global<int>("shared_total").read() == 4 - amount--);
  }
  CHECK(other_module.global<int>("counter").read() == 1000);
}

TEST_CASE_FIXTURE(Gpu, "a stream-ordered write transfers the source's value at the time of the call") {
  const cumod::Stream stream = gpu.stream();
  const auto out = allocate_zeros<int>(1);
  const auto late_value = features.global<int>("late_value");
  features.kernel("write_late")({.stream = stream}, out, 1, 20'000);
  late_value.write(2, stream);
  CHECK(late_value.read(stream) == 2);

  const auto current = gpu.push_current();
  for (const std::size_t count : {16U, 1U << 20U}) {
    void* memory = nullptr;
    REQUIRE(DRIVER(cuMemHostAlloc)(&memory, count * sizeof(int), 0) == CUDA_SUCCESS);
    std::vector<int> pageable(count);
    for (const std::span<int> source : {std::span(static_cast<int*>(memory), count), std::span(pageable)}) {
      const auto buffer = allocate_zeros<int>(count);
      std::ranges::fill(source, 5);
      features.kernel("write_late")({.stream = stream}, out, 1, 20'000);
      buffer.write(source, stream);
      std::ranges::fill(source, 6);
      CHECK(std::ranges::count(buffer.download(), 5) == count);
    }
    DRIVER(cuMemFreeHost)(memory);
  }
}

TEST_CASE_FIXTURE(Gpu, "a kernel samples a texture with linear filtering or normalized values") {
  const auto out = allocate_zeros<float>(1);
  features.kernel("sample_texture")({}, out, gpu.texture(std::array{0.0F, 10.0F}, 2, 1, {.linear = true}), 1.0F, 0.5F);
  CHECK(out.download()[0] == 5);
  const std::array<unsigned char, 2> bytes{0, 255};
  features.kernel("sample_texture")({}, out, gpu.texture(bytes, 2, 1, {.normalized_values = true}), 9.0F, 0.0F);
  CHECK(out.download()[0] == 1);
}

TEST_CASE_FIXTURE(Gpu, "a surface enforces its texel format and size") {
  using Pixel = std::array<unsigned char, 4>;
  const cumod::Surface surface = gpu.surface<Pixel>(3, 2);
  features.kernel("write_surface")({.block = {3, 2}}, surface);
  CHECK(surface.download<Pixel>().back() == Pixel{2, 1, 7, 255});
  CHECK_ERROR(surface.download<double>(), invalid_argument, "3 x 2 of 4 bytes");
  CHECK_ERROR(surface.texture({.linear = true}), invalid_argument, "float texels");
  CHECK_ERROR(gpu.surface<float>(1 << 24, 1), does_not_fit, "too large");
}

}  // namespace
