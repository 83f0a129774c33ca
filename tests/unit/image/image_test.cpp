#include <sys/stat.h>

#include <map>

#include "support/test.hpp"

namespace {

using cumod::CodeKind;
using cumod::Image;
using cumod::ParameterInfo;
using cumod::Space;
using cumod::Target;

std::string describe_selected_code(const Image& image, int sm) {
  const cumod::Code code = image.select({sm});
  return (code.kind() == CodeKind::ptx ? "ptx " : "") + code.target().name();
}

TEST_CASE("every format describes the same kernels and globals") {
  for (const char* name : {"basics.fatbin", "basics_90.cubin", "basics_ptx.ptx", "basics_rdc.fatbin",
                           "basics_debug.cubin", "basics_lines.ptx"}) {
    CAPTURE(name);
    const cumod::Code code = Image::open(test::get_module_path(name)).select({90});
    CHECK(code.kernels().size() == 16);
    CHECK(code.kernel("saxpy").signature() == "saxpy(float, float const*, float*, int)");
    CHECK(code.kernel("saxpy").parameters == std::vector<ParameterInfo>{{0, 4}, {8, 8}, {16, 8}, {24, 4}});
    CHECK(code.kernel("large").parameters == std::vector<ParameterInfo>{{0, 8}, {8, 8000}, {8008, 4}});
    CHECK(code.kernel("bounded").max_threads == 128);
    CHECK(code.kernel("stage").static_shared_bytes == 1024);
    CHECK((code.kernel("saxpy").registers > 0) == (code.kind() == CodeKind::cubin));
    CHECK(code.global("counter").space == Space::device);
    CHECK(code.global("table").size_bytes == 800);
    CHECK(code.global("weights").space == Space::constant);
    CHECK(code.global("shared_total").space == Space::managed);
    CHECK_FALSE(code.dynamic_parallelism());
  }
}

TEST_CASE("cubins of both ELF ABIs and fatbins of every compression are read") {
  for (const auto& entry : std::filesystem::directory_iterator(test::get_fixture_path(""))) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("portable_")) continue;
    CAPTURE(name);
    for (const cumod::Code& code : Image::open(entry.path()).codes()) {
      CHECK(code.kernel("demo::shift").parameters == std::vector<ParameterInfo>{{0, 8}, {8, 4}, {12, 4}});
      CHECK(code.kernel("demo::shift").static_shared_bytes == 256);
      CHECK(code.global("offset").space == Space::constant);
      CHECK(code.globals().size() == 2);
    }
  }
  constexpr std::size_t abi_offset = 8;
  CHECK(test::read_file(test::get_fixture_path("portable_nvcc12.1.cubin")).at(abi_offset) == 7);
  CHECK(test::read_file(test::get_fixture_path("portable_nvcc13.0.cubin")).at(abi_offset) == 8);
}

TEST_CASE("the offset of an over-aligned parameter depends on the target") {
  const Image image = Image::open(test::get_module_path("basics.fatbin"));
  CHECK(image.select({80}).kernel("aligned").parameters.at(3) == ParameterInfo{32, 64});
  CHECK(image.select({90}).kernel("aligned").parameters.at(3) == ParameterInfo{48, 64});
}

TEST_CASE("block and cluster requirements are listed") {
  const cumod::Code features = Image::open(test::get_module_path("features.fatbin")).select({90});
  CHECK(features.kernel("pair_cluster").required_cluster == cumod::Dim3(2));
  CHECK_FALSE(features.kernel("any_cluster").required_cluster.given());
  for (const char* name : {"row_softmax.cubin", "row_softmax.ptx"}) {
    CHECK(Image::open(test::get_fixture_path(name)).kernels().at(0).required_block == cumod::Dim3(128));
  }
}

TEST_CASE("parent kernels are detected, and the device runtime's own kernels are not listed") {
  const cumod::Code relocatable = Image::open(test::get_module_path("dynamic_parallelism.fatbin")).select({90});
  const cumod::Code linked = Image::open(test::get_module_path("dynamic_parallelism_linked.fatbin")).select({90});
  CHECK(relocatable.relocatable());
  CHECK(relocatable.dynamic_parallelism());
  CHECK_FALSE(linked.relocatable());
  CHECK(linked.dynamic_parallelism());
  CHECK(linked.kernels().size() == relocatable.kernels().size() + 1);
  CHECK(linked.globals().size() == 4);
  CHECK(linked.kernel("each_launches").launches_children);
  CHECK_FALSE(linked.kernel("count_child").launches_children);
}

TEST_CASE("selection follows the plain, a and f rules, and prefers cubins") {
  const Image image = Image::open(test::get_fixture_path("portable_targets.fatbin"));
  CHECK(describe_selected_code(image, 80) == "sm_80");
  CHECK(describe_selected_code(image, 89) == "sm_86");
  CHECK(describe_selected_code(image, 90) == "sm_90a");
  CHECK(describe_selected_code(image, 103) == "sm_100f");
  CHECK(describe_selected_code(image, 110) == "ptx sm_80");
  CHECK(describe_selected_code(image, 121) == "ptx sm_120f");
  CHECK_ERROR(image.select({75}), incompatible_image, "no code for sm_75", "sm_80 (another major version)",
              "sm_90a (runs on sm_90 only)", "-gencode arch=compute_75,code=sm_75");
  CHECK_ERROR(Image::open(test::get_module_path("basics_90.cubin")).select({100}), incompatible_image, "and no PTX");
}

/// Returns a fatbin whose entries have the given kind and targets. Selection reads only the entry headers.
Image make_fatbin_for_targets(CodeKind kind, const std::vector<std::string>& targets) {
  const std::string payload = kind == CodeKind::ptx
                                  ? test::make_counter_ptx(1)
                                  : test::read_file(test::get_fixture_path("portable_nvcc13.0.cubin"));
  const auto encode = [](std::initializer_list<std::uint64_t> words) {
    return test::to_text(std::as_bytes(std::span(words)));
  };
  std::string entries;
  for (const std::string& name : targets) {
    const std::uint64_t kind_and_header_size = kind == CodeKind::ptx ? 0x40'0101'0001 : 0x40'0101'0002;
    const auto sm = static_cast<std::uint64_t>(Target::parse(name).sm);
    const std::uint64_t flags = (name.ends_with('a') ? 0x100000U : 0U) | (name.ends_with('f') ? 0x200000U : 0U);
    entries += encode({kind_and_header_size, payload.size(), 0, sm << 32U, 0, flags, 0, 0}) + payload;
  }
  return Image::from_text(encode({0x0010'0001'BA55'ED50, entries.size()}) + entries);
}

TEST_CASE("Tegra cubins and desktop cubins are not interchangeable") {
  const Image image = make_fatbin_for_targets(CodeKind::cubin, {"80", "86", "87", "100", "101", "120"});
  CHECK(describe_selected_code(image, 87) == "sm_87");
  CHECK(describe_selected_code(image, 89) == "sm_86");
  CHECK(describe_selected_code(image, 103) == "sm_100");
  CHECK(describe_selected_code(image, 121) == "sm_120");
  CHECK_ERROR(image.select({88}), incompatible_image, "sm_86 (not for Tegra GPUs)", "sm_87 (runs on sm_87 only)");
  const Image ptx = make_fatbin_for_targets(CodeKind::ptx, {"80", "87", "100f"});
  CHECK(describe_selected_code(ptx, 89) == "ptx sm_87");
  CHECK(describe_selected_code(ptx, 101) == "ptx sm_87");
  CHECK_ERROR(make_fatbin_for_targets(CodeKind::ptx, {"101f"}).select({103}), incompatible_image, "another family");
}

TEST_CASE("sm_101 and sm_110 name the same architecture") {
  for (const CodeKind kind : {CodeKind::cubin, CodeKind::ptx}) {
    for (const std::string suffix : {"", "a", "f"}) {
      CHECK(make_fatbin_for_targets(kind, {"101" + suffix}).select({110}).target().sm == 101);
      CHECK(make_fatbin_for_targets(kind, {"110" + suffix}).select({101}).target().sm == 110);
    }
    for (const int sm : {101, 110}) CHECK(make_fatbin_for_targets(kind, {"101", "110"}).select({sm}).target().sm == sm);
  }
}

TEST_CASE("the format is detected from the content and not from the extension") {
  const test::TemporaryDirectory directory;
  const std::string cubin = test::read_file(test::get_module_path("basics_90.cubin"));
  CHECK(Image::open(directory.write("d\u00e9j\u00e0 vu/kernels.PTX", cubin)).codes().at(0).kind() == CodeKind::cubin);
  CHECK(Image::from_text(cubin).kernels().size() == 16);
}

TEST_CASE("PTX may have CRLF, a byte-order mark, trailing NULs or non-ASCII comments") {
  const std::string typed = test::read_file(test::get_module_path("basics_ptx.ptx"));
  const std::string clean = typed.substr(0, typed.find("// cumod types"));
  std::string crlf;
  for (const char character : clean) crlf += character == '\n' ? std::string("\r\n") : std::string(1, character);
  const std::string expected = test::compile_to_cubin_bytes(Image::from_text(clean), {90});
  for (const std::string& text : {crlf, "\xEF\xBB\xBF" + clean, clean.substr(0, clean.rfind('}') + 1),
                                  clean + std::string(3, '\0'), "// Größe\n" + clean + "/* 格子 */"}) {
    CHECK(Image::from_text(text).kernels().size() == 16);
    CHECK((test::compile_to_cubin_bytes(Image::from_text(text), {90}) == expected));
  }
}

TEST_CASE("a PTX body ends at its own brace, and only the directive declares shared memory") {
  const Image image = Image::from_text(test::make_counter_ptx(1, 0, R"(.visible .entry first() {
  // } .shared .b8 in_line_comment[1];
  .pragma "} .shared .b8 in_string[2];"; /* { .shared .b8 in_comment[4]; */
  { .reg .b32 value;.shared .b8 tile[64]; ld.shared.b32 value, [tile]; div.u32 value, value, 6/2; }
}
.visible .entry second() { ret;.shared .b8 last[8];})"));
  std::map<std::string, std::size_t> shared_bytes;
  for (const cumod::KernelInfo& kernel : image.kernels()) shared_bytes[kernel.symbol] = kernel.static_shared_bytes;
  CHECK((shared_bytes == std::map<std::string, std::size_t>{{"bump", 0}, {"first", 64}, {"second", 8}}));
}

TEST_CASE("non-ASCII characters in PTX are replaced in file names, but not in code") {
  const std::string clean = test::read_file(test::get_module_path("basics_ptx.ptx"));
  CHECK(cumod::compile(Image::from_text(clean + ".file 1 \"é.cu\"\n"), {90}).kernels().size() == 16);
  CHECK_ERROR(cumod::compile(Image::from_text(clean + ".func f() { é ret; }"), {90}), compile_failed, "non-ASCII");
}

TEST_CASE("the error for an unreadable file has its path and the cause") {
  const test::TemporaryDirectory directory;
  CHECK_ERROR(Image::open(directory / "missing.cubin"), io, "missing.cubin", "No such file");
  CHECK_ERROR(Image::open(directory.path()), io, "a directory");
  ::mkfifo((directory / "pipe").c_str(), S_IRWXU);
  CHECK_ERROR(Image::open(directory / "pipe"), io, "not a regular file");
  CHECK_ERROR(Image::open(directory.write("empty.cubin", "")), invalid_image, "empty.cubin is empty");
  CHECK_ERROR(Image::from_text("// Generated\r.version 8.0\r"), invalid_image, "lines end in CR alone");
  CHECK_ERROR(Image::from_text("hello", "a\x1b[31mb"), invalid_image, "a\\x1b[31mb is ");
  const std::string cubin = test::read_file(test::get_module_path("basics_90.cubin"));
  CHECK_ERROR(Image::from_text(cubin.substr(0, cubin.size() / 2), "half"), invalid_image, "half is truncated");
}

TEST_CASE("targets are parsed and formatted") {
  CHECK(Target::parse("compute_100f") == Target{100, Target::Variant::family});
  CHECK(Target::parse("90a").name() == "sm_90a");
  CHECK_ERROR(Target::parse("hopper"), invalid_argument, "hopper", "sm_90");
}

}  // namespace
