// Launches of Triton kernels, against driver calls and against Triton's own launcher.
#include <iostream>

#include "bench/measure.hpp"
#include "support/triton_fixtures.hpp"
#include "support/triton_reference.hpp"

namespace bench {
namespace {

constexpr int triton_round_count = 201;
constexpr int triton_step_count = 800;

/// The host time of one call from Python.
struct PythonTimes {
  double plain = 0;
  double with_descriptor = 0;
};

std::optional<PythonTimes> measure_python_calls() {
  if (!test::has_triton_and_torch()) return std::nullopt;
  const std::string output = test::run_triton_reference({"time"});
  std::istringstream line(output.substr(output.rfind("microseconds:")));
  std::string label;
  PythonTimes times;
  line >> label >> times.plain >> times.with_descriptor;
  return times;
}

/// Launches one program of 4 warps with the driver, followed by Triton's two scratch pointers.
template <class... Values>
void launch_triton_function(CUfunction function, unsigned shared_bytes, CUstream stream, const Values&... values) {
  CUdeviceptr scratch = 0;
  std::array<void*, sizeof...(Values) + 2> arguments{const_cast<Values*>(&values)..., &scratch, &scratch};
  check(cuLaunchKernel(function, 1, 1, 1, 128, 1, 1, shared_bytes, stream, arguments.data(), nullptr));
}

void encode_matrix_by_hand(CUtensorMap& map, CUdeviceptr address) {
  const std::array<cuuint64_t, 2> shape{64, 64};
  const cuuint64_t stride_bytes = 128;
  const std::array<cuuint32_t, 2> box{16, 8};
  const std::array<cuuint32_t, 2> element_strides{1, 1};
  check(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, std::bit_cast<void*>(address), shape.data(),
                               &stride_bytes, box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                               CU_TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

}  // namespace

void run_triton(const cumod::Context& gpu) {
  if (gpu.device().target.sm != 90) {
    std::cerr << "Skipped the part triton: its kernels are compiled for sm_90a.\n";
    return;
  }
  const cumod::Stream stream = gpu.stream();
  const cumod::Kernel scale = gpu.load(test::get_triton_path("scale.json")).kernel("scale");
  const cumod::Kernel variants = gpu.load(test::get_triton_path("variants.json")).kernel("scale<BLOCK=256>");
  const cumod::Image tile_image = cumod::Image::open(test::get_triton_path("read_host_tile.json"));
  const cumod::Kernel read_tile = gpu.load(tile_image).kernel("read_host_tile");
  const auto tile_shared_bytes = static_cast<unsigned>(tile_image.codes().at(0).triton()->shared_bytes);
  const cumod::Buffer<float> source = gpu.upload(std::vector(256, 3.F));
  const cumod::Buffer<float> result = gpu.allocate<float>(256);
  const cumod::Buffer<std::uint16_t> matrix = gpu.upload(std::vector<std::uint16_t>(64 * 64, 7));
  const cumod::Buffer<std::uint16_t> tile = gpu.allocate<std::uint16_t>(128);

  const cumod::Launch launch{.stream = stream};
  CUstream native_stream = stream.native();
  const auto make_round = [&](auto step, int launch_count = 1) {
    return [=] { return time_steps(triton_step_count / launch_count, native_stream, step); };
  };
  cumod::Batch batch(gpu);
  float factor = 0;
  const std::vector<Time> times = measure_alternating(
      triton_round_count,
      {make_round([&, function = scale.native(), input = source.address(), output = result.address()] {
         launch_triton_function(function, 0, native_stream, input, output, ++factor, 256);
       }),
       make_round([&] { scale(launch, source, result, ++factor, 256); }),
       make_round([&] { variants(launch, source, result, nullptr, ++factor, 256, 1); }),
       make_round([&, function = read_tile.native(), input = matrix.address(), output = tile.address()] {
         CUtensorMap map;
         encode_matrix_by_hand(map, input);
         launch_triton_function(function, tile_shared_bytes, native_stream, map, 64, 64, 64L, 1L, output, 8);
       }),
       make_round([&] {
         read_tile(launch, cumod::TensorDescriptor(matrix, {64, 64}), tile, 8);
       }),
       make_round(
           [&] {
             for (int index = 0; index < 16; ++index) batch.launch(scale, {}, source, result, ++factor, 256);
             batch.submit(stream);
           },
           16)});
  require(result.download() == std::vector(256, 3 * factor), "a Triton kernel");
  require(tile.download() == std::vector<std::uint16_t>(128, 7), "a Triton kernel with a descriptor");

  report("Triton launch, host time", "cuLaunchKernel", times[0].host, times[1].host, {Target::at_most, 1.05});
  report("The same, among 6 variants", "cuLaunchKernel", times[0].host, times[2].host, {Target::at_most, 1.05});
  report("Triton launch with a descriptor", "encoding by hand", times[3].host, times[4].host, {Target::at_most, 1.15});
  const std::optional<PythonTimes> python = measure_python_calls();
  if (!python) {
    std::cerr << "Skipped the comparison with Python: python3 has no Triton or no PyTorch.\n";
    return;
  }
  report("Triton launch, host time", "Triton from Python", python->plain, times[1].host, {Target::faster, 4});
  report("Triton launch with a descriptor", "Triton from Python", python->with_descriptor, times[4].host,
         {Target::faster, 4});
  report("16 Triton kernels in a batch, new arguments, host time", "16 calls from Python", 16 * python->plain,
         times[5].host, {Target::faster, 12});
}

}  // namespace bench
