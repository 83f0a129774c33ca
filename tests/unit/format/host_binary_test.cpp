#include <iostream>
#include <thread>

#include "unit/fixture.hpp"

namespace {

using cumod::Image;
using fake_driver::count_live_objects;

TEST_CASE("device code is found in objects, archives, libraries and programs") {
  CHECK(Image::open(test::get_module_path("unit_a.o")).kernels().at(0).name() == "north");
  for (const char* file : {"libtwo_units.a", "libtwo_units.so", "two_units"}) {
    const Image image = Image::open(test::get_module_path(file));
    CHECK(image.kernels().size() == 2);
    CHECK(image.globals().size() == 4);
    CHECK_ERROR(image.select({90}), ambiguous_name, "2 units", "pieces()");
  }
  CHECK_CONTAINS(Image::open(test::get_module_path("libtwo_units.a")).pieces().at(1).name(), "unit_b.o");
}

TEST_CASE("archive members may have BSD names") {
  const auto make_member = [](std::string_view name, const std::string& content) {
    return fmt::format("{:<48}{:<10}`\n{}{}", name, content.size(), content, content.size() % 2 == 0 ? "" : "\n");
  };
  const std::string object = test::read_file(test::get_module_path("unit_a.o"));
  const std::string padded_name("a long member name.o\0\0\0", 23);
  const Image image = Image::from_text("!<arch>\n" + make_member("#1/9", "__.SYMDEF") +
                                       make_member("#1/23", padded_name + object) + make_member("short.o", object));
  REQUIRE(image.pieces().size() == 2);
  CHECK_CONTAINS(image.pieces()[0].name(), "(unit 0, a long member name.o)");
  CHECK_CONTAINS(image.pieces()[1].name(), "(unit 1, short.o)");
  CHECK_ERROR(Image::from_text("!<arch>\n" + make_member("#1/99", "name")), invalid_image, "an archive member's name");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "only the unit that defines a symbol is loaded") {
  const int initial_count = count_live_objects("module");
  const cumod::Module library = gpu.load(test::get_module_path("libtwo_units.so"));
  CHECK(count_live_objects("module") == initial_count);
  library.kernel("south");
  library.global<int>("south_value");
  CHECK(count_live_objects("module") == initial_count + 1);
  CHECK_ERROR(library.kernel("nort"), not_found, "Did you mean \"north\"?");
  CHECK_ERROR(library.kernel("north_value"), wrong_kind, "__device__ variable");
  CHECK(count_live_objects("module") == initial_count + 1);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "load_kernels loads every unit and returns all kernels") {
  const int initial_count = count_live_objects("module");
  const std::vector<cumod::Kernel> kernels = gpu.load(test::get_module_path("libtwo_units.a")).load_kernels();
  CHECK(count_live_objects("module") == initial_count + 2);
  REQUIRE(kernels.size() == 2);
  CHECK(kernels[0].info().name() == "north");
  CHECK(kernels[1].info().name() == "south");
}

TEST_CASE("compile_units returns a cubin for each independent unit") {
  const Image library = Image::open(test::get_module_path("libtwo_units.a"));
  const std::vector<Image> cubins = cumod::compile_units(library, {90});
  REQUIRE(cubins.size() == 2);
  CHECK(cubins[0].kernels().at(0).name() == "north");
  CHECK(cubins[1].kernels().at(0).name() == "south");
  CHECK(cumod::compile_units(Image::open(test::get_module_path("libunlinked.a")), {90}).size() == 1);
  CHECK_ERROR(cumod::compile(library, {90}), ambiguous_name, "libtwo_units.a");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "a symbol that several units define is ambiguous, and a unit can be selected") {
  const Image image = Image::open(test::get_module_path("libtwo_units.a"));
  CHECK_ERROR(gpu.load(image).global<int>("twin"), ambiguous_name, "unit 0, unit_a.o", "unit 1, unit_b.o",
              "pieces()[N]");
  CHECK(gpu.load(image.pieces().at(1)).global<int>("twin").size_bytes() == 4);
}

TEST_CASE_FIXTURE(FakeDriverFixture,
                  "units that import each other's symbols are linked, unless the library is prelinked") {
  const test::CompileCounter counter(&cumod::CompileStatistics::link_count);
  CHECK(gpu.load(test::get_module_path("libjoined.so")).code().globals().size() == 1);
  CHECK(counter.get_count() == 0);
  CHECK(gpu.load(test::get_module_path("libunlinked.a")).code().globals().size() == 1);
}

TEST_CASE("a large library that is modified after it was opened gives invalid_image") {
  const test::TemporaryDirectory directory;
  const test::Path path = directory.write("large.so", test::read_file(test::get_module_path("libtwo_units.so")));
  std::filesystem::resize_file(path, 20 << 20);
  const Image image = Image::open(path);
  std::filesystem::resize_file(path, 100);
  CHECK_ERROR(image.kernels(), invalid_image, "was modified");
}

TEST_CASE("the error for an unsupported file names its format") {
  const auto check_rejected = [](const std::string& content, const char* expected_text) {
    CHECK_ERROR(Image::from_text(content, "k.cubin"), invalid_image, "k.cubin", expected_text);
  };
  check_rejected("", "is empty");
  check_rejected("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull");
  check_rejected("\x1F\x8B\x08", "gzip");
  check_rejected("PK\x03\x04", "zip archive");
  check_rejected("\x28\xB5\x2F\xFD", "zstd");
  check_rejected(test::read_file("/bin/sh"), "without any CUDA device code");
  check_rejected(test::make_counter_ptx(1, 0, ".entry k(.param .texref picture) { ret; }"), "module-scope reference");
}

SCENARIO_BODY(concurrent_truncation) {
  const test::TemporaryDirectory directory;
  const std::string fatbin = test::read_file(test::get_fixture_path("portable_nvcc13.0_zstd.fatbin"));
  // Parsing the zeros between the two fatbins takes long enough for the truncation to interrupt it.
  std::string member = fatbin + std::string(20 << 20, '\0') + fatbin;
  const std::string archive = fmt::format("!<arch>\n{:<48}{:<10}`\n{}", "member/", member.size(), member);
  std::cout << Image::open(directory.write("large.a", archive)).pieces().size() << " units";
  for (int delay = 0; delay < 20; ++delay) {
    const test::Path path = directory.write("large.a", archive);
    const std::jthread writer([&] {
      std::this_thread::sleep_for(std::chrono::microseconds(250 * delay));
      std::filesystem::resize_file(path, 100);
    });
    try {
      if (Image::open(path).pieces().size() != 2) std::cout << ", a partial result";
    } catch (const cumod::Error& error) {
      if (error.code() != cumod::ErrorCode::invalid_image) throw;
    }
  }
}

TEST_CASE("truncating a large host file while it is parsed gives invalid_image and no signal") {
  const test::ProcessResult process_result = test::run_in_new_process("concurrent_truncation");
  CHECK(process_result.status == 0);
  CHECK(process_result.output == "2 units");
}

}  // namespace
