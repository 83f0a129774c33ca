// A batch changes no byte of a constant bank that it was not asked to write.
#include <future>

#include "common/fixture.hpp"

namespace {

struct ConstantBank : AnyDriver {
  /// Writes the constants on both sides of `between`.
  void submit_neighbors(unsigned value) {
    batch.write_at(module.global<unsigned[]>("constant_00"), 0, std::array{value});
    batch.write_at(module.global<unsigned[]>("constant_77"), 0, std::array{value});
    batch.submit(batch_stream);
  }

  cumod::Module module = gpu.load(test::get_module_path("sequence.fatbin"));
  cumod::Global<unsigned[]> between = module.global<unsigned[]>("constant_30");
  cumod::Stream batch_stream = gpu.stream();
  cumod::Batch batch{gpu};
};

TEST_CASE_FIXTURE(ConstantBank, "a batch does not undo a write through the address of a constant") {
  submit_neighbors(0);
  CUdeviceptr address = 0;
  SUBCASE("from the global") { address = between.address(); }
  SUBCASE("from the native module") {
    const auto scope = gpu.push_current();
    cuda().cuModuleGetGlobal(&address, nullptr, module.native(), "constant_30");
  }
  const unsigned step_count = is_under_sanitizer() ? 20 : 500;
  std::atomic<bool> is_done = false;
  auto batches = std::async(std::launch::async, [&] {
    for (unsigned step = 1; !is_done; ++step) {
      submit_neighbors(step);
      if (step % 16 == 0) batch_stream.synchronize();
    }
  });
  const auto view = gpu.view<unsigned>(address, 1);
  const cumod::Stream stream = gpu.stream();
  unsigned lost_count = 0;
  for (unsigned step = 1; step <= step_count; ++step) {
    view.write(std::array{step}, stream);
    stream.synchronize();
    if (view.download(stream)[0] != step) ++lost_count;
  }
  is_done = true;
  batches.get();
  CHECK(lost_count == 0);
  submit_neighbors(9);
  CHECK(module.global<unsigned[]>("constant_00").read()[0] + module.global<unsigned[]>("constant_77").read()[0] == 18);
}

}  // namespace
