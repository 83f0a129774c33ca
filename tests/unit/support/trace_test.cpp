#include "support/plugins.hpp"
#include "support/test.hpp"

namespace {

SCENARIO_BODY(load_submit_and_swap) {
  const cumod::Context gpu = cumod::Context::primary(0);
  cumod::Registry plugins({.watch = false});
  plugins.add("count", test::make_counter_version(1));
  cumod::Batch batch(gpu);
  batch.launch(plugins.kernel(gpu, "count", "bump"), {});
  batch.submit();
  plugins.add("count", test::make_counter_version(2));
  plugins.refresh();
}

TEST_CASE("compiles, loads, submissions and swaps are NVTX ranges") {
  const test::ProcessResult result = test::run_in_new_process(
      "load_submit_and_swap", {"NVTX_INJECTION64_PATH=" CUMOD_NVTX_PRINTER, "CUMOD_CACHE_MIB=0"});
  for (const char* expected :
       {"domain cumod\n", "[compile PTX text in memory]", "[submit]", "[swap count[load text in memory]]"})
    CHECK_CONTAINS(result.output, expected);
}

}  // namespace
