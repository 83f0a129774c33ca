#include "gpu/fixture.hpp"

namespace {

using cumod::Image;

/// Launches one thread of `kernel` with an output pointer followed by `values`, and returns the output.
template <class... Values>
int launch_and_read_result(const cumod::Kernel& kernel, const Values&... values) {
  const auto out = kernel.context().upload(std::array{0});
  kernel({}, out, values...);
  return out.download()[0];
}

TEST_CASE_FIXTURE(Gpu, "kernels load from shared libraries, archives and executables") {
  for (const char* file : {"libtwo_units.so", "libtwo_units.a", "two_units"}) {
    const cumod::Module library = gpu.load(test::get_module_path(file));
    library.global<int>("south_value").write(-80);
    CHECK(launch_and_read_result(library.kernel("north")) == 91);
    CHECK(launch_and_read_result(library.kernel("south")) == -78);
  }
  for (const char* file : {"libjoined.so", "libunlinked.a"})
    CHECK(launch_and_read_result(gpu.load(test::get_module_path(file)).kernel("call"), 3) == 90);
}

TEST_CASE_FIXTURE(Gpu, "link resolves device functions and variables from every relocatable format") {
  for (const char* callee : {"callee.o", "libcallee.a", "callee_ptx.ptx", "callee_lto.o", "callee.ltoir"}) {
    CAPTURE(std::string(callee));
    const cumod::Module linked = gpu.link({test::get_module_path("caller.fatbin"), test::get_module_path(callee)});
    CHECK(launch_and_read_result(linked.kernel("call"), 3) == 90);
    linked.global<int>("app::gain").write(2);
    CHECK(launch_and_read_result(linked.kernel("call"), 4) == 32);
  }
}

TEST_CASE_FIXTURE(Gpu, "source is compiled with its options, current headers and template instantiations") {
  const test::TemporaryDirectory directory;
  directory.write("include/base.cuh", "constexpr int base = 100;");
  const Image image = Image::from_source(
      "#include <base.cuh>\n#include <cuda_fp16.h>\n"
      "template <int N> __global__ void sum(int* out) { *out = base + EXTRA + N + __half2int_rn(__float2half(4)); }",
      {.options = {"-DEXTRA=20"}, .include_folders = {directory / "include"}, .instantiate = {"sum<1 + 2>"}});
  CHECK(launch_and_read_result(gpu.load(image).kernel("sum<1 + 2>")) == 127);
  directory.write("include/base.cuh", "constexpr int base = 200;");
  CHECK(launch_and_read_result(gpu.load(image).kernel("sum<3>")) == 227);
}

TEST_CASE_FIXTURE(Gpu, "source with dynamic parallelism is linked with the device runtime" * skip_under_sanitizer()) {
  const Image image = Image::from_source(
      "__global__ void child(int* out) { *out = 5; }\n__global__ void parent(int* out) { child<<<1, 1>>>(out); }");
  CHECK(launch_and_read_result(gpu.load(image).kernel("parent")) == 5);
}

TEST_CASE_FIXTURE(Gpu, "parsed parameter layouts of cuBLAS and cuRAND match cuFuncGetParamInfo" *
                           doctest::skip(skip_under_sanitizer().data ||
                                         !std::filesystem::exists(CUMOD_TOOLKIT_LIB "/libcublas.so"))) {
  const auto get_parameter_info = DRIVER(cuFuncGetParamInfo);
  const auto current = gpu.push_current();
  for (const char* file : {CUMOD_TOOLKIT_LIB "/libcublas.so", CUMOD_TOOLKIT_LIB "/libcurand.so"}) {
    const cumod::Module library = gpu.load(file);
    int match_count = 0;
    for (const Image& unit : Image::open(file).pieces()) {
      const auto codes = unit.codes();
      const auto code = std::ranges::find_if(codes, [&](const cumod::Code& other) {
        return other.kind() == cumod::CodeKind::cubin && other.target().sm == gpu.device().target.sm &&
               !other.kernels().empty();
      });
      if (code == codes.end()) continue;
      const cumod::Module module = gpu.load(unit);
      const cumod::Code loaded = module.code();
      for (const cumod::KernelInfo& kernel : loaded.kernels()) {
        CUfunction function = module.kernel(kernel.symbol).native();
        std::vector<cumod::ParameterInfo> layout;
        for (std::size_t offset = 0, size = 0;
             get_parameter_info(function, layout.size(), &offset, &size) == CUDA_SUCCESS;) {
          layout.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size)});
        }
        REQUIRE_MESSAGE((layout == kernel.parameters), kernel.symbol);
        ++match_count;
      }
    }
    MESSAGE(match_count, " parameter layouts match in ", library.name());
    CHECK(match_count > 100);
  }
}

TEST_CASE_FIXTURE(Gpu, "every truncation of a cubin or fatbin throws invalid_image") {
  for (const char* name : {"portable_nvcc13.0.cubin", "portable_nvcc12.1_lz4.fatbin", "portable_nvcc12.9_plain.fatbin",
                           "row_softmax.cubin"}) {
    const std::string content = test::read_file(test::get_fixture_path(name));
    for (std::size_t size = 0; size < content.size(); ++size) {
      REQUIRE(test::describe_error_mismatch([&] { gpu.load(Image::from_text(content.substr(0, size))); },
                                            cumod::ErrorCode::invalid_image, {}) == std::string());
    }
  }
  CHECK(launch_and_read_result(basics.kernel("plain"), 5) == 7);
}

TEST_CASE("cumod check without --arch loads each file on the local GPU") {
  const test::ProcessResult result =
      test::run({CUMOD_TOOL, "check", test::get_module_path("basics.fatbin"), test::get_module_path("libtwo_units.so"),
                 test::get_module_path("caller.o")});
  CHECK(result.status == 1);
  CHECK_CONTAINS(result.output, "basics.fatbin loads on " + Gpu::get_shared_context().device().name);
  CHECK_CONTAINS(result.output, "with 2 kernels");
  CHECK_CONTAINS(result.output, "needs app::gain");
}

}  // namespace
