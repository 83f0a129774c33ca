// Compares cumod's launches with Triton's own, bit for bit. reference.py runs in another process.
#include <cstring>

#include "gpu/fixture.hpp"
#include "support/triton_reference.hpp"

namespace {

using cumod::TensorDescriptor;
using ByteBuffer = cumod::Buffer<std::byte>;

// reference.py has the same sizes.
constexpr int m = 256;
constexpr int n = 512;
constexpr int k = 384;

doctest::skip needs_triton() {
  static const bool is_skipped = needs_sm(90).data || !test::has_triton_and_torch();
  return {is_skipped};
}

/// One directory that reference.py has recorded.
class RecordedCase {
 public:
  explicit RecordedCase(const char* name) : directory_(get_recorded_directory() / name) {}

  const test::Path& get_directory() const { return directory_; }

  ByteBuffer upload(const std::string& tensor) const {
    const std::string bytes = test::read_file(directory_ / (tensor + ".bin"));
    return gpu_.upload(std::as_bytes(std::span(bytes)));
  }

  /// Launches the kernel `name` from the files `<stem>.json` directly, in repeated batches and under capture, and
  /// compares `output` with Triton's each time. `arguments` include `output`.
  template <class... Values>
  void check_launches(const std::string& stem, const std::string& name, cumod::Dim3 grid,
                      const Values&... arguments) const {
    CAPTURE(stem);
    const cumod::Kernel kernel = gpu_.load(directory_ / (stem + ".json")).kernel(name);
    const auto is_bitwise_equal = [&](const std::function<void()>& launch) {
      output.fill(std::byte{0xFF});
      launch();
      return test::to_text(output.download()) == expected_;
    };
    CHECK(is_bitwise_equal([&] { kernel({.grid = grid}, arguments...); }));
    cumod::Batch batch(gpu_);
    for (int repetition = 0; repetition < 6; ++repetition) {
      batch.launch(kernel, {.grid = grid}, arguments...);
      batch.launch(kernel, {.grid = grid}, arguments...);
      CHECK(is_bitwise_equal([&] { batch.submit(); }));
    }
    batch.launch(gpu_.capture([&](CUstream stream) { kernel({.grid = grid, .stream = stream}, arguments...); }));
    CHECK(is_bitwise_equal([&] { batch.submit(); }));
  }

  /// Calls `check_launches` for the cache entry and for the export file.
  template <class... Values>
  void check_both_files(const std::string& name, cumod::Dim3 grid, const Values&... arguments) const {
    check_launches(name, name, grid, arguments...);
    check_launches("exported", name, grid, arguments...);
  }

  cumod::TritonInfo get_info() const {
    return cumod::Image::open(directory_ / "exported.json").codes().at(0).triton().value();
  }

 private:
  static const test::Path& get_recorded_directory() {
    static const test::TemporaryDirectory directory;
    static const std::string log = test::run_triton_reference({"record", directory.path()});
    return directory.path();
  }

  cumod::Context gpu_ = Gpu::get_shared_context();
  test::Path directory_;
  std::string expected_ = test::read_file(directory_ / "output.bin");

 public:
  const ByteBuffer output = gpu_.allocate<std::byte>(expected_.size());
};

TEST_CASE("a softmax equals Triton's" * needs_triton()) {
  const RecordedCase recorded("softmax");
  recorded.check_both_files("softmax", m, recorded.upload("source"), recorded.output, 1001);
}

TEST_CASE("a matmul with large shared memory equals Triton's" * needs_triton()) {
  const RecordedCase recorded("matmul");
  CHECK(recorded.get_info().shared_bytes > 48 << 10);
  recorded.check_both_files("matmul", {m / 128, n / 256}, recorded.upload("a"), recorded.upload("b"), recorded.output,
                            n, k);
}

TEST_CASE("a matmul with num_ctas=2 equals Triton's" * needs_triton()) {
  const RecordedCase recorded("matmul_clusters");
  CHECK(recorded.get_info().constants.at("num_ctas") == "2");
  recorded.check_both_files("matmul", {m / 128, n / 256}, recorded.upload("a"), recorded.upload("b"), recorded.output,
                            n, k);
}

TEST_CASE("a matmul with device descriptors equals Triton's" * needs_triton()) {
  const RecordedCase recorded("device_descriptors");
  CHECK(recorded.get_info().scratch_bytes != 0);
  recorded.check_both_files("matmul_device_descriptors", {m / 64, n / 64}, recorded.upload("a"), recorded.upload("b"),
                            recorded.output, m, n, k);
}

TEST_CASE("a matmul with host descriptors equals Triton's" * needs_triton()) {
  const RecordedCase recorded("host_descriptors");
  recorded.check_both_files("matmul_host_descriptors", {m / 64, n / 64}, TensorDescriptor(recorded.upload("a"), {m, k}),
                            TensorDescriptor(recorded.upload("b"), {k, n}), TensorDescriptor(recorded.output, {m, n}),
                            k);
}

TEST_CASE("fused attention equals Triton's" * needs_triton()) {
  const RecordedCase recorded("attention");
  recorded.check_both_files("attention", {m / 64, 3}, recorded.upload("queries"), recorded.upload("keys"),
                            recorded.upload("values"), recorded.output, 0.125F, m);
}

TEST_CASE("a kernel from Inductor's cache equals torch.compile" * needs_triton()) {
  constexpr int count = 100'000;
  const RecordedCase recorded("inductor");
  const int block_size = std::stoi(test::read_file(recorded.get_directory() / "block.txt"));
  const std::string name = cumod::find_module_files(recorded.get_directory()).at(0).stem();
  recorded.check_launches(name, name, (count + block_size - 1) / block_size, recorded.upload("source"), recorded.output,
                          count);
}

}  // namespace
