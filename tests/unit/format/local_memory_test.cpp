#include "support/test.hpp"

namespace {

/// Returns PTX whose kernel `spill` has 40 live values of `type`.
std::string make_spilling_ptx(std::string_view type) {
  std::string body = fmt::format(".reg .b64 base; .reg .{} value<40>; ld.param.u64 base, [data];", type);
  for (int index = 0; index < 40; ++index)
    body += fmt::format("ld.volatile.global.{} value{}, [base + {}];", type, index, index * 8);
  for (int index = 0; index < 40; ++index)
    body += fmt::format("st.volatile.global.{} [base + {}], value{};", type, index * 8, 39 - index);
  return test::make_counter_ptx(1, 0, ".entry spill(.param .u64 data) {" + body + "ret; }");
}

}  // namespace

TEST_CASE("local and spill bytes equal those of ptxas -v") {
  const test::TemporaryDirectory directory;
  for (const auto& [type, target] : {std::pair("u32", "sm_90"), {"f64", "sm_90"}}) {
    const test::Path ptx = directory.write("spill.ptx", make_spilling_ptx(type));
    const test::Path ptxas = CUMOD_TOOLKIT_BIN "/ptxas";
    const std::string log =
        test::run({ptxas, "-v", "-arch", target, "--maxrregcount=24", ptx, "-o", directory / "spill.cubin"}).output;
    const cumod::Code code = cumod::Image::open(directory / "spill.cubin").codes().at(0);
    const cumod::KernelInfo& kernel = code.kernel("spill");
    CHECK(kernel.local_bytes > 0);
    CHECK_CONTAINS(log, fmt::format(" {} bytes stack frame", kernel.local_bytes));
    // The ptxas of an older toolkit may not annotate spills.
    CHECK((kernel.spill_store_bytes || CUDA_VERSION < 13000));
    if (kernel.spill_store_bytes) {
      CHECK_CONTAINS(log, fmt::format(" {} bytes spill stores, {} bytes spill loads", *kernel.spill_store_bytes,
                                      kernel.spill_load_bytes.value_or(0)));
    }
    CHECK(code.kernel("bump").local_bytes == 0);
    CHECK(code.kernel("bump").spill_store_bytes == 0U);
    CHECK_FALSE(cumod::Image::open(ptx).select({90}).kernel("spill").spill_store_bytes.has_value());
  }
}
