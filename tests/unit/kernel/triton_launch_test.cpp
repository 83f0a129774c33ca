#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "support/text.hpp"
#include "unit/triton_fixture.hpp"

namespace {

using cumod::TensorDescriptor;

TEST_CASE_FIXTURE(TritonFixture, "a kernel from each Triton version gets its block and its hidden parameters") {
  for (const std::string_view version : test::triton_versions) {
    CAPTURE(version);
    ParameterBytes expected = to_parameter_bytes(source.address(), result.address(), 2.5F, 4096, CUdeviceptr{0});
    if (version >= "3.5") expected.push_back(expected.back());
    load_kernel("scale.json", "scale", version)({.grid = {16, 3}}, source, result, 2.5F, std::size_t{4096});
    const fake_driver::Launched launch = get_last_launch();
    CHECK(launch.grid == std::array{16U, 3U, 1U});
    CHECK(launch.block == std::array{128U, 1U, 1U});
    CHECK(launch.shared_bytes == 0);
    CHECK(launch.cluster == std::array{0U, 0U, 0U});
    CHECK_FALSE((launch.is_cooperative || launch.is_dependent));
    CHECK(launch.arguments == expected);

    load_kernel("exported.json", "scale", version)({}, source, result, nullptr, 2.5F, 4096, 1);
    CHECK(get_last_launch().arguments == expected);
  }
}

TEST_CASE_FIXTURE(TritonFixture, "num_ctas multiplies the grid, and sets the cluster unless the cubin does") {
  for (const std::string_view version : test::triton_versions) {
    CAPTURE(version);
    load_kernel("clusters/scale.json", "scale", version)({.grid = {5, 3}}, source, result, 1.F, 16);
    CHECK(get_last_launch().grid == std::array{10U, 3U, 1U});
    CHECK(get_last_launch().cluster == (version < "3.6" ? std::array{2U, 1U, 1U} : std::array{0U, 0U, 0U}));
  }
  CHECK_ERROR(load_kernel("clusters/scale.json", "scale")({.grid = INT64_MAX}, source, result, 1.F, 16), does_not_fit,
              "Launch::grid is 9223372036854775807");
}

TEST_CASE_FIXTURE(TritonFixture, "Triton's metadata sets the shared memory and the launch attributes") {
  const auto launch_edited = [&](std::string_view from, std::string_view to) {
    gpu.load(copy_cache_entry("scale", from, to)).kernel("scale")({}, source, result, 1.F, 16);
    return get_last_launch();
  };
  CHECK(launch_edited(R"("shared": 0)", R"("shared": 196608)").shared_bytes == 196608);
  CHECK(launch_edited(R"(_grid": false)", R"(_grid": true)").is_cooperative);
  CHECK(launch_edited(R"(_pdl": false)", R"(_pdl": true)").is_dependent);
  CHECK_ERROR(launch_edited(R"("shared": 0)", R"("shared": 300000)"), does_not_fit, "needs 300000 bytes", "num_stages");
}

TEST_CASE_FIXTURE(TritonFixture, "integers are converted to the width of a Triton parameter if the value fits") {
  const cumod::Buffer<double> total = gpu.allocate<double>(1);
  const cumod::Kernel exported = load_kernel("exported.json", "add_scalars");
  for (const cumod::Kernel& kernel : {load_kernel("add_scalars.json", "add_scalars"), exported}) {
    kernel({}, total, true, -3, -5, UINT64_MAX, 0.5, std::uint8_t{200}, -32L);
    CHECK(get_last_launch().arguments == to_parameter_bytes(total.address(), true, std::int8_t{-3}, -5L, UINT64_MAX,
                                                            0.5, 200, -32, CUdeviceptr{0}, CUdeviceptr{0}));
    CHECK_ERROR(kernel({}, total, true, 128, 0, 0, 0.5, 0, 0), invalid_argument,
                "argument 3 (small) is 128, but the kernel was compiled for the range of i8");
    CHECK_ERROR(kernel({}, total, 2, 0, 0, 0, 0.5, 0, 0), invalid_argument, "argument 2 (flag) is 2");
    CHECK_ERROR(kernel({}, total, true, 0, 0, 0, 0.5, 1L << 31U, 0), invalid_argument, "is 2147483648", "range of i32");
  }
  CHECK_ERROR(exported({}, total, true, 0, 0, -1, 0.5, 0, 0), invalid_argument, "(huge) is -1", "range of u64");
}

TEST_CASE_FIXTURE(TritonFixture, "a violated type or assumption names the Triton parameter, and launches nothing") {
  const cumod::Kernel scale = load_kernel("scale.json", "scale");
  CHECK_ERROR(scale({}, source, result, 1.F, 1001), invalid_argument, "scale in ",
              "argument 4 (count) is 1001, but the kernel was compiled for a multiple of 16.");
  CHECK_ERROR(scale({}, source, result.slice(1, 16), 1.F, 16), invalid_argument, "argument 2 (result) is the address",
              "an alignment of 16 bytes");
  CHECK_ERROR(scale({}, cumod::Buffer<__half>(bits), result, 1.F, 16), invalid_argument,
              "argument 1 (source) is a __half*", "takes *fp32");
  CHECK_ERROR(scale({}, source, result, 1, 16), invalid_argument, "argument 3 (factor) is an int", "takes fp32");
  CHECK_ERROR(scale({}, source, result, 1.F, 16.F), invalid_argument, "argument 4 (count) is a float", "takes i32");
  CHECK_ERROR(scale({}, nullptr, result, 1.F, 16), invalid_argument, "(source) is nullptr, which stands for None");
  CHECK_ERROR(scale({}, source, result, 1.F, 16, 1), invalid_argument, "got 5 arguments, but the kernel takes 4",
              "each None or 1 that Triton removed");
  CHECK_ERROR(scale({}, source, cumod::Buffer<float>(), 1.F, 16), invalid_argument, "argument 2", "an empty handle");
  CHECK_ERROR(scale({}, cumod::Context::primary(1).allocate<float>(4), result, 1.F, 16), wrong_context, "argument 1");
  CHECK_ERROR(scale({.block = 128}, source, result, 1.F, 16), invalid_argument, "Launch::block is set");
  CHECK_ERROR(scale({.grid = {0, -1}}, source, result, 1.F, 16), does_not_fit, "Launch::grid is 0 x -1 x 1");
  CHECK_ERROR(scale.launch_raw({}, {}), invalid_argument, "launch_raw", "Arguments");
  CHECK(fake_driver::get_launches().empty());
}

TEST_CASE_FIXTURE(TritonFixture, "an empty grid launches no Triton kernel") {
  const cumod::Kernel scale = load_kernel("scale.json", "scale");
  scale({.grid = 0}, source, result, 1.F, 0);
  scale({.grid = {4, 4, 0}}, source, result, 1.F, 0);
  cumod::Batch batch(gpu);
  batch.launch(scale, {.grid = 0}, source, result, 1.F, 0);
  CHECK(batch.size() == 0);
  CHECK(fake_driver::get_launches().empty());
}

TEST_CASE_FIXTURE(TritonFixture, "a bare Triton cubin takes its parameters unchanged") {
  load_kernel("scale.cubin", "scale")({.shared_bytes = 8}, source, result, 1.F, 1001, nullptr, nullptr);
  CHECK(get_last_launch().shared_bytes == 8);
  CHECK(get_last_launch().arguments.at(3) == to_byte_string(1001));
}

TEST_CASE_FIXTURE(TritonFixture, "Triton's metadata needs the other files of its cache entry") {
  const test::Path path = copy_cache_entry("scale");
  CHECK_ERROR(cumod::Image::from_text(test::read_file(path)), invalid_image, "contains no code", "cumod_export.py");
  directory.write("scale.source", "module {}");
  CHECK_ERROR(gpu.load(path), invalid_image, "scale.source has no line that starts with tt.func");
  directory.write("scale.source", test::read_file(test::get_triton_path("add_scalars.source")));
  CHECK_ERROR(gpu.load(path), invalid_image, "scale.json does not match its cubin");
  std::filesystem::remove(directory / "scale.source");
  CHECK_ERROR(gpu.load(path), io, "needs its .cubin and its .source or .ttgir");
  CHECK_ERROR(cumod::Context::primary(1).load(test::get_triton_path("scale.json")), incompatible_image, "sm_90a",
              "with Triton");
}

TEST_CASE_FIXTURE(TritonFixture, "Triton launches share scratch memory only in stream order") {
  const cumod::Kernel read_tile = load_kernel("read_device_tile.json", "read_device_tile");
  const std::array streams{gpu.stream({.non_blocking = true}), gpu.stream({.non_blocking = true})};
  fake_driver::set_busy(true);
  const auto launch_in = [&](const cumod::Stream& stream) {
    read_tile({.grid = {8, 2}, .stream = stream}, source, result, 64, 64);
    CHECK(get_last_launch().arguments.at(5) == to_byte_string(CUdeviceptr{0}));
    return to_device_address(get_last_launch().arguments.at(4));
  };
  const CUdeviceptr first = launch_in(streams[0]);
  CHECK(first != 0);
  CHECK(first % 128 == 0);
  CHECK(launch_in(streams[0]) == first);
  const CUdeviceptr second = launch_in(streams[1]);
  CHECK(std::max(first, second) - std::min(first, second) >= 16 * 128);
  fake_driver::set_busy(false);
  CHECK_ERROR(read_tile({.grid = {INT32_MAX, 65535, 65535}}, source, result, 64, 64), out_of_memory, "scratch memory");
}

TEST_CASE_FIXTURE(TritonFixture, "a captured graph owns the scratch memory of a Triton launch") {
  const cumod::Kernel read_tile = load_kernel("read_device_tile.json", "read_device_tile");
  const cumod::Graph graph =
      gpu.capture([&](CUstream stream) { read_tile({.stream = stream}, source, result, 64, 64); });
  const CUdeviceptr captured = to_device_address(get_last_launch().arguments.at(4));
  CHECK(captured != 0);
  gpu.synchronize();
  read_tile({}, source, result, 64, 64);
  CHECK(to_device_address(get_last_launch().arguments.at(4)) != captured);
}

TEST_CASE_FIXTURE(TritonFixture, "a TensorDescriptor becomes a tensor map, its shape and its strides") {
  const cumod::Buffer<__nv_bfloat16> matrix(bits);
  for (const std::string_view version : std::span(test::triton_versions).subspan(1)) {
    for (const char* file : {"read_host_tile.json", "exported.json"}) {
      CAPTURE(version);
      load_kernel(file, "read_host_tile", version)({}, TensorDescriptor(matrix, {40, 48}, {64, 1}), matrix, 8);
      const ParameterBytes parameters = get_last_launch().arguments;
      CHECK(to_device_address(parameters.at(0)) == matrix.address());
      CHECK(fake_driver::describe_tensor_map(parameters.at(0)) ==
            "type 9, shape 48 40, strides 128, box 16 8, steps 1 1, swizzle 1, l2 2, fill 0");
      CHECK(ParameterBytes(parameters.begin() + 1, parameters.begin() + 8) ==
            to_parameter_bytes(40, 48, 64L, 1L, matrix.address(), 8, CUdeviceptr{0}));
    }
  }
  const TensorDescriptor padded(matrix, std::vector{40, 48}, {}, cumod::Padding::nan);
  load_kernel("read_host_tile.json", "read_host_tile")({}, cumod::Arguments().add(padded).add(matrix).add(8));
  CHECK(fake_driver::describe_tensor_map(get_last_launch().arguments.at(0)) ==
        "type 9, shape 48 40, strides 96, box 16 8, steps 1 1, swizzle 1, l2 2, fill 1");
}

TEST_CASE_FIXTURE(TritonFixture, "a TensorDescriptor becomes a pointer on a GPU without tensor maps") {
  const cumod::Context older_gpu = cumod::Context::primary(1);
  const auto matrix = older_gpu.allocate<__nv_bfloat16>(4096);
  const auto launch = [&](const char* file, std::string_view version, cumod::Padding padding) {
    older_gpu.load(test::get_triton_path(file, version))
        .kernel("read_host_tile")({}, TensorDescriptor(matrix, {32, 48}, {}, padding), matrix, 8);
    return get_last_launch().arguments;
  };
  const CUdeviceptr address = matrix.address();
  constexpr CUdeviceptr null = 0;
  CHECK(launch("sm_80/read_host_tile.json", "3.4", cumod::Padding::zero) ==
        to_parameter_bytes(address, 32L, 48L, 48L, 1L, 32, 48, 48L, 1L, address, 8, null));
  CHECK(launch("exported.json", "3.6", cumod::Padding::nan) ==
        to_parameter_bytes(address, 32L, 48L, 48L, 1L, true, 32, 48, 48L, 1L, address, 8, null, null));
  CHECK_ERROR(launch("exported.json", "3.4", cumod::Padding::nan), invalid_argument, "Triton 3.5 or later");
}

TEST_CASE_FIXTURE(TritonFixture, "an invalid TensorDescriptor is rejected with the parameter's name") {
  const cumod::Kernel read_tile = load_kernel("read_host_tile.json", "read_host_tile");
  CHECK_ERROR(read_tile({}, TensorDescriptor(bits, {65, 64}), bits, 0), invalid_argument,
              "argument 1 (tiles): shape and strides span 8320 bytes, which exceeds a buffer of 8192 bytes");
  CHECK_ERROR(read_tile({}, TensorDescriptor(bits, 64), bits, 0), invalid_argument, "of rank 1", "for rank 2");
  CHECK_ERROR(read_tile({}, TensorDescriptor(bits, {1L << 31U, 8}, {0, 1}), bits, 0), invalid_argument, "as an i32");
  CHECK_ERROR(read_tile({}, TensorDescriptor(cumod::Buffer<__half>(bits), {8, 16}), bits, 0), invalid_argument,
              "(tiles) is a TensorDescriptor of a __half*", "tensordesc<bf16, rank 2>");
  CHECK_ERROR(read_tile({}, bits, bits, 0), invalid_argument, "argument 1 (tiles) is an unsigned short*");
  CHECK_ERROR(read_tile({}, TensorDescriptor(), bits, 0), invalid_argument, "an empty handle");
  CHECK_ERROR(load_kernel("scale.cubin", "scale")({}, TensorDescriptor(source, 8), result, 1.F, 1, nullptr, nullptr),
              invalid_argument, "argument 1 is a TensorDescriptor");
  CHECK(fake_driver::get_launches().empty());
}

struct TritonVariantsFixture : TritonFixture {
  /// Returns the index in variants.json of the variant that was launched last.
  std::size_t get_launched_variant() const {
    CUmodule launched = get_last_launch().module;
    const std::vector<cumod::Kernel> kernels = module.load_kernels();
    return static_cast<std::size_t>(
        std::ranges::find(kernels, launched,
                          [](const auto& kernel) { return fake_driver::get_module(kernel.native()); }) -
        kernels.begin());
  }

  cumod::Module module = gpu.load(test::get_triton_path("variants.json"));
  cumod::Kernel scale = module.kernel("scale<BLOCK=256>");
};

TEST_CASE_FIXTURE(TritonVariantsFixture, "each launch selects the most specialized variant that its arguments allow") {
  const auto select = [&](const auto&... arguments) {
    scale({}, arguments...);
    return get_launched_variant();
  };
  CHECK(select(source, result, nullptr, 1.F, 4096, 1) == 0);
  CHECK(select(source, result, nullptr, 1.F, 1001, 1) == 1);
  CHECK(select(source.slice(1, 8), result, source, 1.F, 8, 1) == 2);
  CHECK(get_last_launch().arguments == to_parameter_bytes(source.address() + 4, result.address(), source.address(), 1.F,
                                                          8, 1, CUdeviceptr{0}, CUdeviceptr{0}));
  CHECK(select(source, result, nullptr, 1.F, 1L << 32U, 1) == 3);
  CHECK(select(cumod::Buffer<__half>(bits), bits, nullptr, 1.F, 16, 1) == 4);
  CHECK(select(cumod::Buffer<__nv_bfloat16>(bits), bits, nullptr, 1.F, 16, 1) == 5);
  module.kernel("scale< num_warps = 8 >")({}, source, result, nullptr, 1.F, 16, 1);
  CHECK(get_launched_variant() == 6);
  CHECK(get_last_launch().block == std::array{256U, 1U, 1U});
}

TEST_CASE_FIXTURE(TritonVariantsFixture, "a launch without a matching variant says what excluded each one") {
  CHECK_ERROR(scale({}, source, result, nullptr, 1.F, 1001, 2), invalid_argument, "none of its 6 variants",
              "(variant 0): argument 5 (count) is 1001, but the kernel was compiled for a multiple of 16.",
              "(variant 1): argument 6 (stride) is 2, but the kernel was compiled for the value 1.",
              "(variant 2): argument 3 (bias) is nullptr", "(variant 4): argument 1 (source) is a float*");
  CHECK(fake_driver::get_launches().empty());
}

TEST_CASE_FIXTURE(TritonVariantsFixture, "arguments that match several element types select no variant") {
  CHECK_ERROR(scale({}, bits, bits, nullptr, 1.F, 16, 1), invalid_argument, "match both", "*fp16", "*bf16");
  CHECK_ERROR(scale({}, source.address(), result.address(), nullptr, 1.F, 1001, 1), invalid_argument, "match both");
  module.kernel("scale<BLOCK=256, source=*bf16>")({}, bits.address(), bits, nullptr, 1.F, 16, 1);
  CHECK(get_launched_variant() == 5);
}

TEST_CASE_FIXTURE(TritonVariantsFixture, "a look-up must select one set of constants") {
  CHECK_ERROR(module.kernel("scale"), ambiguous_name, "2 configurations",
              "scale<BLOCK=512, num_ctas=1, num_stages=3, num_warps=8>");
  CHECK_ERROR(module.kernel("scale<BLOCK=64>"), not_found, "has no variant", "BLOCK=256", "BLOCK=512");
  CHECK_ERROR(module.kernel("scal<BLOCK=256>"), not_found, R"(Did you mean "scale"?)");
  CHECK_ERROR(module.kernel("scale<256>"), invalid_argument, "selector");
  CHECK_ERROR(module.kernel("scale<BLOCK=256, BLOCK=512>"), invalid_argument, "each selector once");
  CHECK_ERROR(load_kernel("scale.json", "scale<BLOCK=256>"), not_found, "does not record constexpr values");
  CHECK_ERROR(scale.native(), ambiguous_name, "6 variants");
  const std::string duplicates = test::read_edited_file(test::get_triton_path("variants.json"), "*bf16", "*fp16");
  CHECK_ERROR(gpu.load(cumod::Image::from_text(cumod::detail::replace_all(duplicates, "*bf16", "*fp16")))
                  .kernel("scale<BLOCK=256>"),
              ambiguous_name, "(variant 4)", "(variant 5)", "the same arguments and constants");
}

TEST_CASE_FIXTURE(TritonVariantsFixture, "a typed look-up checks the arguments that the caller passes") {
  const auto typed = module.kernel<void(const __half*, __half*, void*, float, int, int)>("scale");
  typed({}, cumod::Buffer<__half>(bits), cumod::Buffer<__half>(bits), nullptr, 2, 16, 1);
  CHECK(get_launched_variant() == 4);
  CHECK(get_last_launch().arguments.at(2) == to_byte_string(2.F));
  CHECK_ERROR(module.kernel<void(double*, double*, void*, float, int, int)>("scale"), invalid_argument,
              "another signature", "(source) is a double*");
}

TEST_CASE_FIXTURE(TritonVariantsFixture, "a Triton launch without scratch memory neither allocates nor locks") {
  const cumod::Kernel read_tile = load_kernel("read_host_tile.json", "read_host_tile");
  const cumod::Stream stream = gpu.stream();
  const auto launch_both = [&] {
    scale({.stream = stream}, source, result, nullptr, 1.F, 1001, 1);
    read_tile({.stream = stream}, TensorDescriptor(bits, {64, 64}), bits, 0);
  };
  launch_both();
  const fake_driver::Costs before = fake_driver::get_costs();
  launch_both();
  CHECK(fake_driver::get_costs().allocations == before.allocations);
  CHECK(fake_driver::get_costs().locks == before.locks);
}

}  // namespace
