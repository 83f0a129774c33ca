#include "api/access.hpp"
#include "compile/pipeline.hpp"
#include "support/test.hpp"
#include "support/text.hpp"

namespace {

using cumod::Image;

/// The root of an installation of CUDA 12.4 with ptxas, NVRTC, nvJitLink, the runtime and the headers, or "".
std::string get_minimum_toolkit() { return cumod::detail::get_environment_variable("CUMOD_TEST_CUDA_12_4"); }

const bool lacks_minimum_toolkit = get_minimum_toolkit().empty();
const bool lacks_two_toolkits = lacks_minimum_toolkit || CUDA_VERSION < 13000;

constexpr const char* parent_source = "__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }";

struct MinimumToolkitFixture {
  test::ScopedEnvironmentVariable no_cache{"CUMOD_CACHE_MIB", "0"};
  test::Log log;

  static cumod::detail::CodePointer compile_for_driver(const Image& image, int sm, int driver_version) {
    return compile_image(cumod::detail::Access::get_state(image), {{sm}, "a GPU", driver_version, {}},
                         cumod::detail::CompilePolicy::all_units)
        .units.at(0)
        .output;
  }
};

TEST_CASE_FIXTURE(MinimumToolkitFixture, "CUDA 12.4 compiles and links source" * doctest::skip(lacks_minimum_toolkit)) {
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", get_minimum_toolkit());
  const Image caller = Image::from_source(
      "#include <cstdint>\n#include <cuda_fp16.h>\n__device__ int twice(int);\n"
      "__device__ std::uint8_t version[__CUDACC_VER_MAJOR__ * 10 + __CUDACC_VER_MINOR__];\n"
      "__global__ void run(__half* value) { *value = twice(version[1]); }");
  const Image callee = Image::from_source("__device__ int twice(int value) { return 2 * value; }");
  const cumod::Code linked = cumod::link({caller, callee}, {90}).codes().at(0);
  CHECK(linked.global("version").size_bytes == 124);
  CHECK(linked.kernel("run").parameters.size() == 1);
  CHECK(cumod::compile(Image::from_source(parent_source), {90}).select({90}).kernel("parent").launches_children);
  CHECK(log.count("with nvJitLink 12.4") == 2);
  const Image plain = Image::from_source("template <class T> __global__ void k(T) {}", {.instantiate = {"k<int>"}});
  CHECK(cumod::compile(plain, {86}).select({86}).kernel("k<int>").parameters.size() == 1);
}

TEST_CASE_FIXTURE(MinimumToolkitFixture,
                  "with a toolkit that is too old for the GPU, the driver gets PTX for an older target" *
                      doctest::skip(lacks_minimum_toolkit)) {
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", get_minimum_toolkit());
  const auto code = compile_for_driver(Image::from_source("__global__ void k() {}"), 120, 13000);
  CHECK(code->get_kind() == cumod::CodeKind::ptx);
  CHECK(code->get_target().value().name() == "sm_90");
}

TEST_CASE_FIXTURE(MinimumToolkitFixture,
                  "another toolkit replaces one that is too old for the GPU" * doctest::skip(lacks_two_toolkits)) {
  const test::ScopedEnvironmentVariable first("CUDA_HOME", get_minimum_toolkit());
  const test::ScopedEnvironmentVariable second("CUDA_PATH", CUMOD_TOOLKIT_BIN "/..");
  CHECK(cumod::compile(Image::from_source("__global__ void k() {}"), {120}).codes().at(0).target().name() == "sm_120a");
  CHECK(cumod::compile(Image::from_source(parent_source), {120}).select({120}).kernel("parent").launches_children);
  CHECK(log.count("prelinked parent") == 0);
}

TEST_CASE_FIXTURE(MinimumToolkitFixture, "another toolkit replaces one that is too new for the GPU or the driver" *
                                             doctest::skip(lacks_two_toolkits)) {
  const test::ScopedEnvironmentVariable first("CUDA_HOME", CUMOD_TOOLKIT_BIN "/..");
  const test::ScopedEnvironmentVariable second("CUDA_PATH", get_minimum_toolkit());
  const Image image =
      Image::from_source("__device__ char major[__CUDACC_VER_MAJOR__];\n__global__ void k() { ++*major; }");
  CHECK(cumod::compile(image, {70}).select({70}).global("major").size_bytes == 12);
  CHECK(cumod::link({image}, {70}).select({70}).global("major").size_bytes == 12);
  CHECK(cumod::compile(image, {90}).select({90}).global("major").size_bytes >= 13);
  const auto code = compile_for_driver(image, 90, 12040);
  CHECK(code->get_kind() == cumod::CodeKind::cubin);
  CHECK(code->get_description().globals.at(0).size_bytes == 12);
}

}  // namespace
