#include "unit/triton_fixture.hpp"

namespace {

TEST_CASE_FIXTURE(TritonFixture, "create_tensor_map passes reversed dimensions and byte strides to the driver") {
  const auto describe = [](const cumod::TensorMap& map) {
    return fake_driver::describe_tensor_map(to_byte_string(map.native()));
  };
  CHECK(describe(gpu.create_tensor_map(source, {.shape = {4, 8, 32}, .box = {1, 4, 16}})) ==
        "type 7, shape 32 8 4, strides 128 1024, box 16 4 1, steps 1 1 1, swizzle 0, l2 0, fill 0");
  CHECK(describe(gpu.create_tensor_map(bits, {.shape = {10, 30},
                                              .box = {8, 32},
                                              .strides = {40, 1},
                                              .element_strides = {2, 1},
                                              .swizzle = CU_TENSOR_MAP_SWIZZLE_64B,
                                              .l2_promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                              .padding = cumod::Padding::nan,
                                              .data_type = CU_TENSOR_MAP_DATA_TYPE_BFLOAT16})) ==
        "type 9, shape 30 10, strides 80, box 32 8, steps 1 2, swizzle 2, l2 3, fill 1");
}

TEST_CASE_FIXTURE(TritonFixture, "the map of a tensor below 128 KiB has the driver's faulty flag cleared") {
  const cumod::Buffer<float> large = gpu.allocate<float>(32 << 10);
  CHECK(gpu.create_tensor_map(large, {.shape = large.size(), .box = 4}).native().opaque[1] == ~0UL);
  CHECK(gpu.create_tensor_map(large, {.shape = large.size() - 1, .box = 4}).native().opaque[1] == ~(1UL << 21U));
}

TEST_CASE_FIXTURE(TritonFixture, "a TensorMap is passed by value, and keeps its buffer alive") {
  std::optional<cumod::Buffer<float>> buffer = gpu.allocate<float>(128);
  const cumod::TensorMap map = gpu.create_tensor_map(*buffer, {.shape = 128, .box = 128});
  const CUdeviceptr address = buffer->address();
  buffer.reset();
  gpu.synchronize();
  CHECK(gpu.allocate<float>(128).address() != address);

  load_kernel("read_mapped_tile.cubin", "read_mapped_tile", "3.3")({}, map, result, nullptr);
  const ParameterBytes expected = to_parameter_bytes(map.native(), result.address(), CUdeviceptr{0});
  CHECK(get_last_launch().arguments == expected);
  cumod::Batch batch(gpu);
  batch.launch(load_kernel("read_mapped_tile.json", "read_mapped_tile", "3.3"), {},
               cumod::Arguments().add(map).add(result));
  batch.submit();
  CHECK(get_last_launch().arguments == expected);
}

TEST_CASE_FIXTURE(TritonFixture, "create_tensor_map names the violated constraint") {
  const auto check_options = [&](const cumod::TensorMapOptions& options, const char* expected) {
    CHECK_ERROR(gpu.create_tensor_map(source, options), invalid_argument, "create_tensor_map: ", expected);
  };
  check_options({}, "shape has rank 0");
  check_options({.shape = std::vector(6, 4)}, "shape has rank 6");
  check_options({.shape = {4, 0}}, "shape[1] is 0, but must be from 1 to 4294967296");
  check_options({.shape = {4, 6}}, "strides[0] is 6 (24 bytes), but must be a multiple of 16 bytes");
  check_options({.shape = {4, 8}, .strides = {-8, 1}}, "strides[0] is -8");
  check_options({.shape = {4, 8}, .strides = {INT64_MAX, 1}}, "below 2^40");
  check_options({.shape = {4, 8}, .strides = {1, 4}}, "strides[1] is 4, but the innermost stride must be 1");
  check_options({.shape = {4, 8}, .strides = 1}, "strides has rank 1, but shape has rank 2");
  check_options({.shape = {65, 64}}, "span 16640 bytes, which exceeds a buffer of 16384 bytes");
  check_options({.shape = {1L << 32U, 1L << 32U}}, "span 73786976294838206464 bytes");
  check_options({.shape = {4, 8}, .box = 4}, "box has rank 1");
  check_options({.shape = 512, .box = 512}, "box[0] is 512, but must be from 1 to 256");
  check_options({.shape = 512, .box = 6}, "box[0] is 6 (24 bytes), but the innermost extent must be a multiple of 16");
  check_options({.shape = {4, 8}, .box = {256, 256}}, "box has 262144 bytes");
  check_options({.shape = 64, .box = 64, .swizzle = CU_TENSOR_MAP_SWIZZLE_128B}, "the swizzle's span of 128 bytes");
  check_options({.shape = {4, 8}, .box = {4, 8}, .element_strides = {9, 1}}, "element_strides[0] is 9");
  check_options({.shape = 8, .box = 8, .element_strides = 2}, "the innermost dimension supports only 1");
  check_options({.shape = 8, .box = 8, .padding = cumod::Padding::nan, .data_type = CU_TENSOR_MAP_DATA_TYPE_INT32},
                "Padding::nan needs a floating-point type");
  CHECK_ERROR(gpu.create_tensor_map(source.slice(1, 8), {.shape = 8, .box = 8}), invalid_argument, "not aligned to 16");
  CHECK_ERROR(gpu.create_tensor_map(cumod::Memory(source), {.shape = 8, .box = 8}), invalid_argument, "Set data_type");
  const cumod::Context older_gpu = cumod::Context::primary(1);
  CHECK_ERROR(older_gpu.create_tensor_map(source, {.shape = 8, .box = 8}), unsupported, "sm_90 or later");
  CHECK_ERROR(gpu.create_tensor_map(older_gpu.allocate<float>(8), {.shape = 8, .box = 8}), wrong_context,
              "cannot access");
  CHECK(fake_driver::count_calls("cuTensorMapEncodeTiled") == 0);
}

}  // namespace
