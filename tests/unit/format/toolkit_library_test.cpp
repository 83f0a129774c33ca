// Compares the descriptions of the toolkit's libraries with the output of cuobjdump.
#include <set>
#include <sstream>

#include "support/test.hpp"
#include "support/text.hpp"

namespace {

using Kernels = std::multiset<std::pair<std::string, int>>;

constexpr const char* cublas = CUMOD_TOOLKIT_LIB "/libcublas.so";
constexpr const char* curand = CUMOD_TOOLKIT_LIB "/libcurand.so";

test::ProcessResult run_cuobjdump(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "cuobjdump");
  return test::run(arguments,
                   {fmt::format("PATH={}:{}", CUMOD_TOOLKIT_BIN, cumod::detail::get_environment_variable("PATH"))});
}

Kernels list_cuobjdump_kernels(const char* library) {
  Kernels kernels;
  std::istringstream tokens(run_cuobjdump({"-res-usage", library}).output);
  for (std::string token, symbol, registers; tokens >> token;) {
    if (token == "Function" && tokens >> symbol >> registers)
      kernels.emplace(symbol.substr(0, symbol.size() - 1), std::stoi(registers.substr(4)));
  }
  return kernels;
}

TEST_CASE("kernel names and registers in cuBLAS and cuRAND agree with cuobjdump" *
          doctest::skip(!std::filesystem::exists(cublas) || !std::filesystem::exists(curand) ||
                        run_cuobjdump({"--version"}).status != 0)) {
  for (const char* library : {cublas, curand}) {
    Kernels actual;
    for (const cumod::Code& code : cumod::Image::open(library).codes()) {
      if (code.kind() != cumod::CodeKind::cubin) continue;
      for (const cumod::KernelInfo& kernel : code.kernels()) actual.emplace(kernel.symbol, kernel.registers);
    }
    MESSAGE(actual.size(), " kernels in ", std::string(library));
    CHECK(actual.size() > 1000);
    CHECK((actual == list_cuobjdump_kernels(library)));
  }
}

}  // namespace
