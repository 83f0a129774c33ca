#include <fmt/ranges.h>

#include "format/elf.hpp"
#include "support/parse_image.hpp"
#include "support/text.hpp"
#include "unit/fixture.hpp"

namespace {

/// Returns "type name@offset" for each of `variables`.
std::string format_variables(std::span<const cumod::VariableInfo> variables) {
  std::vector<std::string> parts;
  for (const auto& [name, type, is_const, offset_bytes, bit_offset, bit_count] : variables) {
    parts.push_back(fmt::format("{}{} {}@{}{}", is_const ? "const " : "", type->name, name, offset_bytes,
                                bit_count != 0 ? fmt::format(".{}:{}", bit_offset, bit_count) : ""));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// Checks the types of modules/tests/layouts.cu.
void check_layouts(const cumod::Code& code) {
  const std::span parameters = code.find_parameter_types(code.kernel("update"));
  REQUIRE(format_variables(parameters) == "Record record@0, const float4* vectors@0, Mode mode@0, float step@0");
  const cumod::TypeInfo& record = *parameters[0].type;
  CHECK(record.size_bytes == 48);
  REQUIRE(format_variables(record.fields) ==
          "int id@0, float gain@4, unsigned int low@8.0:3, unsigned int high@8.3:7,  @12, short[2][3] grid@16, "
          "function* callback@32, Record* next@40");
  CHECK(format_variables(record.fields[4].type->fields) == "int bits@0, float value@0");
  CHECK(record.fields.back().type->element == &record);
  for (const auto& [name, expected] :
       {std::pair("ns::state", "Record @0"), {"ns::hidden_count", "int @0"}, {"table", "const int[4] @0"}}) {
    const cumod::VariableInfo* variable = code.find_global_type(code.global(name));
    REQUIRE(variable != nullptr);
    CHECK(format_variables({variable, 1}) == expected);
  }
}

const test::Path layouts_source = CUMOD_MODULE_SOURCES "/layouts.cu";

TEST_CASE("DWARF gives the same types in a cubin, in PTX and after a link") {
  for (const char* name : {"layouts_debug.cubin", "layouts_debug_ptx.ptx", "layouts_debug_units.cubin"}) {
    CAPTURE(name);
    check_layouts(cumod::Image::open(test::get_module_path(name)).select({90}));
  }
}

TEST_CASE("compiled source has types in its bytes, and the same code as without them") {
  const std::string typed = test::compile_to_cubin_bytes(cumod::Image::open(layouts_source), {90});
  check_layouts(cumod::Image::from_text(typed).select({90}));
  const cumod::Code untyped =
      cumod::compile(cumod::Image::open(layouts_source, {.with_types = false}), {90}).select({90});
  CHECK(untyped.find_parameter_types(untyped.kernel("update")).empty());
  const auto get_instructions = [](std::span<const std::byte> cubin) {
    return test::to_text(cumod::detail::Elf(cubin).find_section(".text.update")->bytes);
  };
  CHECK(get_instructions(std::as_bytes(std::span(typed))) == get_instructions(untyped.bytes()));
}

TEST_CASE("source that does not compile with -G loads without types") {
  const test::Log log;
  const auto image = cumod::Image::from_source("#ifdef __CUDACC_DEBUG__\n#error no\n#endif\n__global__ void k(int) {}");
  const cumod::Code code = cumod::compile(image, {90}).select({90});
  CHECK(code.find_parameter_types(code.kernel("k")).empty());
  CHECK(log.count("gets no type information") == 1);
}

TEST_CASE("add-types appends one section, which survives concatenation and is shown by inspect") {
  const test::TemporaryDirectory directory;
  const std::string original = test::read_file(test::get_module_path("layouts.fatbin"));
  const test::Path path = directory.write("layouts.fatbin", original);
  CHECK(test::run({CUMOD_TOOL, "add-types", path, layouts_source}).status == 0);
  cumod::add_types(path, {cumod::Image::open(test::get_module_path("layouts_debug.cubin"))}, path);
  const std::string typed = test::read_file(path);
  CHECK(typed.starts_with(original));
  CHECK(test::count_occurrences(typed, "// cumod types 1") == 1);
  const auto combined = cumod::Image::from_text(typed + test::read_file(test::get_module_path("typed.fatbin")));
  check_layouts(combined.pieces().at(0).select({90}));
  const cumod::Code second = combined.pieces().at(1).select({90});
  CHECK(format_variables(second.find_parameter_types(second.kernel("scale"))) == "float* out@0, float gain@0");

  const std::string table = test::run({CUMOD_TOOL, "inspect", path}).output;
  for (const char* line : {"update(Record record, const float4* vectors, Mode mode, float step)", "const int[4] table",
                           "struct Record (48 bytes)", "16            12  short[2][3] grid"})
    CHECK_CONTAINS(table, line);
  const std::string document = test::run({CUMOD_TOOL, "inspect", "--json", path}).output;
  CHECK_CONTAINS(document, R"({"offset":0,"size":48,"name":"record","type":0,"const":false})");
  CHECK_CONTAINS(document,
                 R"("types":[{"kind":"struct","name":"Record","size":48,"element":null,"fields":[{"offset":0,)");
}

TEST_CASE("add_types leaves the file unchanged if the reference describes other code") {
  const test::TemporaryDirectory directory;
  const std::string original = test::read_file(test::get_module_path("layouts.fatbin"));
  const test::Path path = directory.write("layouts.fatbin", original);
  CHECK_ERROR(cumod::add_types(path, {cumod::Image::from_source("__device__ double level;")}, path), invalid_argument,
              "the sizes of level differ");
  CHECK_ERROR(cumod::add_types(path, {cumod::Image::open(path)}, path), not_found, "-G");
  CHECK_ERROR(cumod::add_types(layouts_source, {}, path), invalid_argument, "not a cubin, a fatbin or PTX");
  CHECK(test::read_file(path) == original);
}

TEST_CASE("a type section of version 1 is read, also with CRLF line ends") {
  const std::string ptx = test::read_file(test::get_fixture_path("types_v1.ptx"));
  check_layouts(cumod::Image::from_text(ptx).select({90}));
  check_layouts(cumod::Image::from_text(cumod::detail::replace_all(ptx, "\n", "\r\n") + "\r\n").select({90}));
  CHECK_ERROR(check_layouts(cumod::Image::from_text(ptx.substr(0, ptx.size() - 100)).select({90})), invalid_image,
              "type section");
  check_layouts(cumod::Image::open(test::get_fixture_path("types_v1.fatbin")).select({90}));
}

TEST_CASE("a corrupt type section is an error, and a later version is ignored") {
  const auto find_type = [](std::string_view header, std::string_view lines) {
    const auto image =
        cumod::Image::from_text(fmt::format("{}\n// cumod types {}\n// global 0 0 counter\n{}// end of cumod types\n",
                                            test::make_counter_ptx(1), header, lines));
    const cumod::Code code = image.select({90});
    return code.find_global_type(code.global("counter")) != nullptr;
  };
  CHECK(find_type("1 1", "// number 4 int\n"));
  CHECK_FALSE(find_type("1 1", "// number 8 long\n"));
  CHECK_FALSE(find_type("2", "// anything\n"));
  CHECK_ERROR(find_type("1 1", ""), invalid_image, "line 3 of its type section");
  CHECK_ERROR(find_type("1 1", "// array 4 1 int[1]\n"), invalid_image, "line 3 of its type section");
  CHECK_ERROR(find_type("1 1", "// struct 4 S\n// field 0 0 0 0 0 self\n"), invalid_image, "nested types");
  CHECK_ERROR(find_type("1 2", "// struct 4 S%1B\n// field 1 0 2 0 0 x\n// number 4 int\n"), invalid_image, "S\\x1b");
}

TEST_CASE("damaged DWARF never makes a cubin unusable") {
  const std::string cubin = test::read_file(test::get_module_path("layouts_debug.cubin"));
  const cumod::detail::Elf elf(std::as_bytes(std::span(cubin)));
  const test::Log log;
  for (const char* name : {".debug_info", ".debug_abbrev"}) {
    const Elf64_Shdr& header = elf.find_section(name)->header;
    for (std::size_t offset = 0; offset < header.sh_size; offset += 7) {
      std::string damaged = cubin;
      std::as_writable_bytes(std::span(damaged))[header.sh_offset + offset] ^= std::byte{1} << offset % 8;
      CHECK(test::parse_image(std::as_bytes(std::span(damaged))));
    }
  }
  CHECK(log.count("Cannot read the types") > 0);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the scalar types in PTX apply to it and to a cubin beside it") {
  using Bytes48 = std::array<std::byte, 48>;
  const auto fatbin = cumod::Image::open(test::get_module_path("layouts.fatbin"));
  for (const auto& image : {fatbin, cumod::Image::from_bytes(fatbin.select({100}).bytes())}) {
    const cumod::Module module = gpu.load(image);
    const cumod::Kernel update = module.kernel("update");
    CHECK_ERROR(update({}, Bytes48{}, nullptr, '\0', 2), invalid_argument, "argument 4 is an int", "takes a float");
    CHECK_ERROR(update({}, Bytes48{}, 1.0, '\0', 2.0F), invalid_argument, "argument 2 is a double", "takes an integer");
    update({}, Bytes48{}, gpu.allocate<int>(1), '\0', 2.0F);
    CHECK_ERROR(module.global<int>("level"), invalid_argument, "is a float");
    CHECK(module.global<float[]>("table").size() == 4);  // PTX declares an array as bytes.
  }
}

}  // namespace
