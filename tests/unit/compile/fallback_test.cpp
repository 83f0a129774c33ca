#include <future>

#include "api/access.hpp"
#include "compile/pipeline.hpp"
#include "unit/compile/fatbin_builder.hpp"

namespace {

using cumod::CodeKind;
using cumod::Image;

std::string read_relocatable_cubin(const char* file, int sm) {
  return test::to_text(Image::open(test::get_module_path(file)).select({sm}).bytes());
}

/// Returns PTX whose only kernel is `name`, with the statements `body`.
std::string make_kernel_ptx(std::string_view name, std::string_view body = "", std::string_view version = "7.0") {
  return fmt::format(".version {}\n.target sm_75\n.address_size 64\n.visible .entry {}() {{ {} ret; }}\n", version,
                     name, body);
}

TEST_CASE("the next entry is compiled if ptxas rejects one") {
  for (const std::string& rejected : {make_kernel_ptx("first", "frobnicate;"), make_kernel_ptx("first", "", "99.0")}) {
    const test::Log log;
    const Image image = test::make_fatbin({{CodeKind::ptx, 75, make_kernel_ptx("third")},
                                           {CodeKind::ptx, 90, rejected},
                                           {CodeKind::ptx, 80, make_kernel_ptx("second")}});
    CHECK(cumod::compile(image, {90}).kernels().at(0).name() == "second");
    CHECK(log.count("was rejected") == 1);
  }
}

TEST_CASE("the error of the best entry is thrown if every entry is rejected") {
  const Image image = test::make_fatbin({{CodeKind::ptx, 80, make_kernel_ptx("run", "second_error;")},
                                         {CodeKind::ptx, 75, "malformed"},
                                         {CodeKind::ptx, 90, make_kernel_ptx("run", "first_error;")}});
  CHECK_ERROR(cumod::compile(image, {90}), compile_failed, "first_error");
}

TEST_CASE("with compile options, rejected PTX is not replaced by a cubin") {
  const Image image = test::make_fatbin({{CodeKind::ptx, 90, make_kernel_ptx("run", "frobnicate;")},
                                         {CodeKind::cubin, 90, read_relocatable_cubin("callee.o", 90)}});
  CHECK_ERROR(cumod::compile(image, {90}, {.line_info = true}), compile_failed, "frobnicate");
  CHECK_ERROR(cumod::link({image}, {90}, {.line_info = true}), compile_failed, "frobnicate");
}

TEST_CASE("the next entry is linked if the linker rejects one") {
  // The entry is labeled sm_90, but the cubin is for sm_80.
  const Image rejected = test::make_fatbin({{CodeKind::cubin, 90, read_relocatable_cubin("caller.fatbin", 80)},
                                            {CodeKind::ptx, 75, make_kernel_ptx("fallback")}},
                                           "rejected.fatbin");
  const Image accepted = test::make_fatbin({{CodeKind::cubin, 90, read_relocatable_cubin("callee.o", 90)},
                                            {CodeKind::ptx, 75, make_kernel_ptx("unused", "frobnicate;")}},
                                           "accepted.fatbin");
  const cumod::Code linked = cumod::link({rejected, accepted}, {90}).select({90});
  CHECK(linked.kernels().at(0).name() == "fallback");
  CHECK(linked.global("app::gain").size_bytes == 4);
  // nvJitLink keeps a mutex locked after that rejection.
  const test::ScopedEnvironmentVariable no_cache("CUMOD_CACHE_MIB", "0");
  const auto link_again = [&] { return cumod::link({Image::open(test::get_module_path("caller.o")), accepted}, {90}); };
  CHECK(std::async(std::launch::async, link_again).get().kernels().at(0).name() == "call");

  const Image single = test::make_fatbin({{CodeKind::cubin, 90, read_relocatable_cubin("basics_rdc.fatbin", 75)},
                                          {CodeKind::ptx, 75, make_kernel_ptx("fallback")}});
  CHECK(cumod::compile(single, {90}).kernels().at(0).name() == "fallback");
}

TEST_CASE("compile_next_candidate yields each usable entry once") {
  namespace detail = cumod::detail;
  const Image image = test::make_fatbin({{CodeKind::ptx, 75, make_kernel_ptx("third")},
                                         {CodeKind::ptx, 100, make_kernel_ptx("incompatible")},
                                         {CodeKind::ptx, 86, make_kernel_ptx("invalid", "frobnicate;")},
                                         {CodeKind::ptx, 80, make_kernel_ptx("second")},
                                         {CodeKind::ptx, 90, make_kernel_ptx("first")}});
  const detail::CompileRequest request = detail::make_offline_request({90});
  std::optional<detail::CompiledUnit> unit =
      compile_image(detail::Access::get_state(image), request, detail::CompilePolicy::all_units).units.at(0);
  std::vector<detail::CodePointer> rejected_outputs;
  std::vector<std::string> kernel_names;
  for (; unit; unit = compile_next_candidate(unit->input.image, rejected_outputs, request)) {
    kernel_names.push_back(unit->output->get_description().kernels.at(0).symbol);
    rejected_outputs.push_back(unit->output);
  }
  CHECK(kernel_names == std::vector<std::string>{"first", "second", "third"});
}

}  // namespace
