#include "format/file_magic.hpp"
#include "support/test.hpp"
#include "support/text.hpp"

namespace {

TEST_CASE("identify_format identifies each binary format from its prefix") {
  using cumod::detail::FileFormat;
  const auto identify_prefix = [](const char* file) {
    const std::string prefix =
        test::read_file(test::get_module_path(file)).substr(0, cumod::detail::identifying_prefix_bytes);
    return cumod::detail::identify_format(cumod::detail::as_bytes(prefix));
  };
  CHECK(identify_prefix("basics_90.cubin") == FileFormat::cubin);
  CHECK(identify_prefix("basics.fatbin") == FileFormat::fatbin);
  CHECK(identify_prefix("caller.o") == FileFormat::host_elf);
  CHECK(identify_prefix("libcallee.a") == FileFormat::archive);
  CHECK(identify_prefix("callee.ltoir") == FileFormat::lto_ir);
}

TEST_CASE("identify_format distinguishes PTX, source and other text") {
  using cumod::detail::FileFormat;
  const auto identify_text = [](std::string_view text) {
    return cumod::detail::identify_format(cumod::detail::as_bytes(text));
  };
  CHECK(identify_text("// __global__\n.version 8.0") == FileFormat::ptx);
  CHECK(identify_text("// .version 8.0\n__global__ void k() {}") == FileFormat::source);
  CHECK(identify_text("int main() {}") == FileFormat::unknown);
}

}  // namespace
