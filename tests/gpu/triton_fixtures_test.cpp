#include <numeric>

#include "gpu/fixture.hpp"
#include "support/triton_fixtures.hpp"

namespace {

/// The fixtures are compiled for sm_90a.
doctest::skip needs_hopper() { return {needs_sm(90).data || !needs_sm(91).data}; }

template <class T>
std::vector<T> make_ascending_values(std::size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), T{});
  return values;
}

/// Returns `row_count` rows of 16 values from `first_row` of an ascending matrix with 64 columns.
template <class T>
std::vector<T> make_expected_tile(std::size_t first_row, std::size_t row_count) {
  std::vector<T> tile;
  for (std::size_t row = first_row; row < first_row + row_count; ++row) {
    for (std::size_t column = 0; column < 16; ++column) tile.push_back(static_cast<T>(row * 64 + column));
  }
  return tile;
}

TEST_CASE_FIXTURE(Gpu, "the kernels of each Triton version compute their results" * needs_hopper()) {
  const cumod::Buffer<float> source = gpu.upload(make_ascending_values<float>(4096));
  for (const std::string_view version : test::triton_versions) {
    CAPTURE(version);
    const auto load = [&](const test::Path& file) {
      return gpu.load(test::get_triton_path(file.native(), version)).kernel(file.stem().native());
    };
    for (const char* file : {"scale.json", "clusters/scale.json"}) {
      const auto result = allocate_zeros<float>(4096);
      load(file)({.grid = 16}, source, result, 1.F, 4096);
      CHECK(result.download() == source.download());
    }
    const auto tiles = allocate_zeros<float>(64 * 16);
    load("read_device_tile.json")({.grid = 8}, source, tiles, 64, 64);
    CHECK(tiles.download() == make_expected_tile<float>(0, 64));
    if (version == "3.3") continue;

    const auto total = allocate_zeros<double>(1);
    load("add_scalars.json")({}, total, true, -3, 1L << 40U, 5, 0.5, 7, 32);
    CHECK(total.download().at(0) == 0x1p40 + 41.5);
    const auto tile = allocate_zeros<std::uint16_t>(8 * 16);
    const cumod::TensorDescriptor matrix(gpu.upload(make_ascending_values<std::uint16_t>(4096)), {64, 64});
    load("read_host_tile.json")({}, matrix, tile, 24);
    CHECK(tile.download() == make_expected_tile<std::uint16_t>(24, 8));
  }
}

TEST_CASE_FIXTURE(Gpu, "a kernel copies a tile through a TensorMap" * needs_sm(90)) {
  const cumod::Image image = cumod::Image::from_source(R"cuda(
    struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void write_tile(const __grid_constant__ Map map, int first_row) {
      __shared__ alignas(128) float tile[8 * 16];
      for (int index = 0; index < 8 * 16; ++index) tile[index] = index + 1;
      asm volatile("fence.proxy.async;"
                   "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                   "cp.async.bulk.commit_group;"
                   "cp.async.bulk.wait_group 0;"
                   :: "l"(&map), "r"(0), "r"(first_row), "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");
    })cuda");
  const auto matrix = allocate_zeros<float>(32 * 64);
  gpu.load(image).kernel("write_tile")({}, gpu.create_tensor_map(matrix, {.shape = {32, 64}, .box = {8, 16}}), 8);
  std::vector<float> expected(matrix.size());
  for (std::size_t index = 0; index < 8 * 16; ++index)
    expected[(8 + index / 16) * 64 + index % 16] = static_cast<float>(index + 1);
  CHECK(matrix.download() == expected);
}

}  // namespace
