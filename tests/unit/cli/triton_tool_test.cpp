#include <nlohmann/json.hpp>

#include "support/test.hpp"
#include "support/triton_fixtures.hpp"

namespace {

TEST_CASE("inspect shows the arguments and the launch configuration of each Triton variant") {
  const std::string path = test::get_triton_path("exported.json");
  const std::string table = test::run({CUMOD_TOOL, "inspect", path}).output;
  CHECK_CONTAINS(table, "exported.json (variant 0): cubin for sm_90a");
  CHECK_CONTAINS(table,
                 "scale(source: *fp32 %16, result: *fp32 %16, bias: None, factor: fp32, count: i32 %16, stride: 1)");
  CHECK_CONTAINS(table, "Triton 3.6.0: BLOCK=256, num_ctas=1, num_stages=3, num_warps=4; 0 dynamic shared bytes");

  const auto triton =
      nlohmann::json::parse(test::run({CUMOD_TOOL, "inspect", "--json", path}).output)["images"][3]["triton"];
  CHECK(triton == nlohmann::json::parse(R"({"version": "3.6.0",
      "arguments": [{"name": "tiles", "type": "tensordesc<bf16, rank 2>", "divisibility": 1},
                    {"name": "result", "type": "*bf16", "divisibility": 16},
                    {"name": "first_row", "type": "i32", "divisibility": 1}],
      "constants": {"num_ctas": "1", "num_stages": "3", "num_warps": "4"}, "shared_bytes": 264, "scratch_bytes": 0,
      "cluster": [1, 1, 1], "cooperative": false, "dependent": false})"));
}

TEST_CASE("check counts the Triton variants that run on an architecture") {
  const auto check_target = [](const char* target) {
    return test::run({CUMOD_TOOL, "check", "--arch", target, test::get_triton_path("exported.json")}).output;
  };
  CHECK_CONTAINS(check_target("sm_90"), "runs on sm_90, with 3 kernels");
  CHECK_CONTAINS(check_target("sm_86"), "runs on sm_86, with 1 kernel.");
  CHECK_CONTAINS(check_target("sm_120"), "has no code for sm_120");
}

}  // namespace
