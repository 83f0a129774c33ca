#include <nlohmann/json.hpp>

#include "support/test.hpp"
#include "support/text.hpp"

namespace {

using nlohmann::json;

test::ProcessResult run_cumod_tool(std::vector<std::string> arguments, const std::vector<std::string>& variables = {}) {
  arguments.insert(arguments.begin(), CUMOD_TOOL);
  return test::run(arguments, variables);
}

TEST_CASE("inspect shows a table that can be filtered, without a toolkit") {
  const test::ProcessResult all =
      run_cumod_tool({"inspect", test::get_module_path("basics.fatbin")}, {"CUMOD_TOOLKIT=/absent"});
  CHECK(all.status == 0);
  for (const char* part :
       {"cubin for sm_80", "ptx for sm_90", "ns::scale<float>(float* values, float factor, int count)", "1024  stage(",
        "[at most 128 threads]", "plain(int* out, int value)", "__constant__            36  float[9] weights"}) {
    CHECK_CONTAINS(all.output, part);
  }
  const std::string untyped = run_cumod_tool({"inspect", test::get_module_path("basics_lines.ptx")}).output;
  for (const char* part : {"ns::scale<float>(float*, float, int)", "plain(8 bytes, 4 bytes)", "36  weights"})
    CHECK_CONTAINS(untyped, part);
  const std::string some =
      run_cumod_tool({"inspect", test::get_module_path("basics.fatbin"), "--arch", "sm_80", "--name", "ns::"}).output;
  CHECK(test::count_occurrences(some, "ns::") == 3);
  CHECK(test::count_occurrences(some, "saxpy") + test::count_occurrences(some, "sm_90") == 0);
}

TEST_CASE("inspect --json has the documented form") {
  const json images = json::parse(run_cumod_tool({"inspect", "--json", "--arch", "sm_90",
                                                  test::get_fixture_path("portable_targets.fatbin")})
                                      .output)
                          .at("images");
  REQUIRE(images.size() == 2);
  const json& image = images[images[0]["target"] == "sm_90a" ? 0 : 1];
  CHECK(image["kind"] == "cubin");
  CHECK(image["target"] == "sm_90a");
  CHECK(image["relocatable"] == false);
  CHECK(image["dynamic_parallelism"] == false);
  const json& kernel = image["kernels"][0];
  CHECK(kernel["name"] == "demo::shift");
  CHECK(kernel["symbol"] == "_ZN4demo5shiftEPffi");
  CHECK(kernel["registers"] > 0);
  CHECK(kernel["static_shared_bytes"] == 256);
  CHECK(kernel["parameters"] == json::parse(R"([{"offset":0,"size":8},{"offset":8,"size":4},{"offset":12,"size":4}])"));
  CHECK(std::ranges::count(image["globals"].get<std::vector<json>>(),
                           json::parse(R"({"name":"offset","symbol":"offset","space":"constant","size":4})")) == 1);
  CHECK(json::parse(
            run_cumod_tool({"inspect", "--json", test::get_module_path("callee_lto.o")}).output)["images"][0]["kind"] ==
        "lto-ir");
  CHECK(run_cumod_tool({"inspect", "--json", "--arch", "sm_70", test::get_module_path("basics.fatbin")}).output ==
        "{\"images\":[]}\n");
}

TEST_CASE("control characters in names are escaped") {
  const test::TemporaryDirectory directory;
  const test::Path file = directory.write(
      "a\x1B[2J.cubin", cumod::detail::replace_all(test::read_file(test::get_fixture_path("portable_nvcc13.0.cubin")),
                                                   "calls", "\x1B[2J\xFF"));
  for (const std::vector<std::string>& arguments :
       std::vector<std::vector<std::string>>{{"inspect", file},
                                             {"inspect", "--json", file},
                                             {"check", "--arch=90", file},
                                             {"check", "--arch=80", file}}) {
    const std::string output = run_cumod_tool(arguments).output;
    CHECK_CONTAINS(output, "[2J");
    CHECK(output.find_first_of("\x1B\xFF") == std::string::npos);
  }
}

TEST_CASE("check reports each file of a directory, and sets the exit status") {
  const test::TemporaryDirectory directory;
  directory.write("good.ptx", test::make_counter_ptx(1));
  directory.write("notes.txt", "Not a plugin.");
  CHECK(run_cumod_tool({"check", directory.path(), "--arch", "sm_86"}).status == 0);
  directory.write("broken.ptx", test::make_counter_ptx(1, 0, ".entry k() { frobnicate; }"));
  const test::ProcessResult process_result = run_cumod_tool(
      {"check", "--arch", "sm_86", directory.path(), test::get_module_path("basics_90.cubin"), directory / "absent"});
  CHECK(process_result.status == 1);
  for (const char* part :
       {"good.ptx runs on sm_86", "frobnicate", "sm_90 (another major version)", "absent: No such file"})
    CHECK_CONTAINS(process_result.output, part);
  CHECK(run_cumod_tool({"inspect", directory / "notes.txt"}).status == 1);
  for (const std::vector<std::string>& arguments : std::vector<std::vector<std::string>>{
           {}, {"inspect"}, {"check", "x", "--arch", "fast"}, {"cache"}, {"polish"}}) {
    CHECK(run_cumod_tool(arguments).status == 2);
  }
  CHECK(run_cumod_tool({"--help"}).status == 0);
}

TEST_CASE("cache warm shows a progress bar on a terminal") {
  const test::TemporaryDirectory directory;
  const test::Path file = directory.write("k.ptx", test::make_counter_ptx(1));
  const std::string command = fmt::format("'{}' cache warm '{}' --arch sm_80 --arch sm_90", CUMOD_TOOL, file.native());
  const std::string output = test::run({"script", "-qec", command, "/dev/null"}).output;
  for (const char* part : {"] 0/2", "# ", "] 1/2", "#] 2/2"}) CHECK_CONTAINS(output, part);
}

TEST_CASE("cache warm makes a later compilation a cache hit, and cache clear deletes the entries") {
  const test::TemporaryDirectory directory;
  const test::ScopedEnvironmentVariable cache("CUMOD_CACHE_DIR", directory / "cache");
  const test::Path file = directory.write("k.ptx", test::make_counter_ptx(1));
  const test::ProcessResult warm = run_cumod_tool({"cache", "warm", file, "--arch", "sm_80", "--arch", "sm_90"});
  CHECK_CONTAINS(warm.output, "2 of 2 modules ready");
  CHECK(warm.output.find('\r') == std::string::npos);
  const test::CompileCounter counter(&cumod::CompileStatistics::ptxas_count);
  const test::CompileCounter hits(&cumod::CompileStatistics::cache_hit_count);
  cumod::compile(cumod::Image::open(file), {90});
  CHECK(hits.get_count() >= 1);
  CHECK(counter.get_count() == 0);
  CHECK_CONTAINS(run_cumod_tool({"cache", "info"}).output, fmt::format("Entries: {}", cumod::cache_info().entries));
  CHECK(cumod::cache_info().entries >= 2);
  CHECK_CONTAINS(run_cumod_tool({"cache", "clear"}).output, "Entries: 0");
}

// The sanitizers map more memory than the limits allow.
TEST_CASE("inspect --json reports exhausted memory instead of aborting" * doctest::skip(sanitized_build)) {
  std::string parameters = ".param .u8 p";
  for (int index = 0; index < 1000; ++index) parameters += fmt::format(", .param .u8 p{}", index);
  std::string kernels;
  for (int index = 0; index < 80; ++index) kernels += fmt::format(".entry k{}({}) {{ ret; }}\n", index, parameters);
  const test::TemporaryDirectory directory;
  const test::Path file = directory.write("large.ptx", test::make_counter_ptx(1, 0, kernels));
  const auto run_with_limit = [&](int limit_kib) {
    return test::run({"sh", "-c", fmt::format(R"(ulimit -d {}; exec "$0" inspect --json "$1" >/dev/null)", limit_kib),
                      CUMOD_TOOL, file});
  };
  const test::ProcessResult failure = run_with_limit(3000);
  CHECK(failure.status == 1);
  CHECK_CONTAINS(failure.output, "Out of host memory while processing " + file.string());
  for (const int limit_kib : {8000, 14000}) {
    const test::ProcessResult result = run_with_limit(limit_kib);
    CHECK_MESSAGE((result.status == 0 || result.status == 1), result.output);
  }
}

}  // namespace
