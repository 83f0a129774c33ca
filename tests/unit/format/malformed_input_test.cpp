#include <elf.h>

#include <cstring>
#include <random>

#include "support/parse_image.hpp"
#include "support/test.hpp"
#include "support/text.hpp"

namespace {

using cumod::Image;
using cumod::detail::as_bytes;

/// The offset of the uncompressed size of a fatbin's first entry.
constexpr std::size_t first_entry_size_offset = 16 + 56;

std::vector<test::Path> list_sample_files() {
  std::vector<test::Path> paths{test::get_module_path("libtwo_units.a"), test::get_module_path("caller.o"),
                                test::get_module_path("callee_lto.o")};
  for (const auto& file : std::filesystem::directory_iterator(test::get_fixture_path(""))) {
    if (file.path().has_extension() && file.path().extension() != ".cu") paths.push_back(file.path());
  }
  std::ranges::sort(paths);
  return paths;
}

template <class T>
void overwrite_bytes(std::string& bytes, std::size_t offset, T value) {
  std::memcpy(&bytes.at(offset), &value, std::min(sizeof value, bytes.size() - offset));
}

TEST_CASE("every truncated file is rejected, except valid prefixes of text and archives") {
  for (const test::Path& path : list_sample_files()) {
    const std::string content = test::read_file(path);
    REQUIRE(test::parse_image(as_bytes(content)));
    std::size_t accepted_count = 0;
    for (std::size_t size = 0; size < content.size(); ++size)
      accepted_count += test::parse_image(as_bytes(content).first(size)) ? 1U : 0U;
    const bool may_end_early = path.extension() == ".ptx" || path.extension() == ".a";
    const std::size_t complete_fatbin_count = path.filename() == "types_v1.fatbin" ? 1 : 0;  // Before its type section.
    CHECK_MESSAGE(accepted_count <= (may_end_early ? content.size() / 5 : complete_fatbin_count), path);
  }
}

TEST_CASE("seeded mutations give an Error or a description") {
  constexpr std::array<std::uint64_t, 6> extremes{0, 1, 0x7FFFFFFF, 0xFFFFFFFF, 1ULL << 63U, ~0ULL};
  std::mt19937_64 random(1);
  const test::Log hidden_warnings;
  for (const test::Path& path : list_sample_files()) {
    const std::string content = test::read_file(path);
    int rejected_count = 0;
    for (int round = 0; round < 1500; ++round) {
      std::string bytes = content;
      for (auto changes = 1 + random() % 4; changes > 0; --changes) {
        const std::size_t offset = random() % bytes.size();
        random() % 2 == 0 ? overwrite_bytes(bytes, offset, static_cast<char>(random()))
                          : overwrite_bytes(bytes, offset / 4 * 4, extremes.at(random() % extremes.size()));
      }
      rejected_count += test::parse_image(as_bytes(bytes)) ? 0 : 1;
    }
    CHECK_MESSAGE(rejected_count > 0, path);
  }
}

TEST_CASE("sizes and counts above a limit are rejected before memory is allocated") {
  std::string fatbin = test::read_file(test::get_fixture_path("portable_nvcc13.0_zstd.fatbin"));
  overwrite_bytes(fatbin, first_entry_size_offset, std::uint64_t{1} << 40U);
  CHECK_ERROR(Image::from_text(fatbin), invalid_image, "exceeds a limit");
  overwrite_bytes(fatbin, first_entry_size_offset, std::uint64_t{500} << 20U);
  CHECK_ERROR(Image::from_text(fatbin).codes().at(0).kernels(), invalid_image, "does not decompress");

  std::string cubin = test::read_file(test::get_fixture_path("portable_nvcc13.0.cubin"));
  Elf64_Ehdr header;
  std::memcpy(&header, cubin.data(), sizeof header);
  overwrite_bytes(cubin, offsetof(Elf64_Ehdr, e_shnum), std::uint16_t{0});
  overwrite_bytes(cubin, header.e_shoff + offsetof(Elf64_Shdr, sh_size), std::uint64_t{1} << 40U);
  CHECK_ERROR(Image::from_text(cubin), invalid_image, "exceeds a limit", "sections");

  CHECK_ERROR(Image::from_text(test::make_counter_ptx(1, 0, ".entry k(.param .b8 p[40000]) {}")), invalid_image,
              "exceeds a limit");
  const test::TemporaryDirectory directory;
  for (const char* start : {"\x50\xED\x55\xBA", ".version 8.0"}) {
    std::filesystem::resize_file(directory.write("huge", start), std::uintmax_t{5} << 30U);
    CHECK_ERROR(Image::open(directory / "huge"), invalid_image, "exceeds a limit");
  }
}

TEST_CASE("input above a limit is rejected within 1 GiB of address space" * doctest::skip(sanitized_build)) {
  const test::TemporaryDirectory directory;
  std::string variables = test::make_counter_ptx(1);
  for (int index = 0; index <= 1 << 21; ++index) variables += fmt::format(".global .b8 v{};", index);
  std::string container = test::read_file(test::get_fixture_path("portable_nvcc13.0_zstd.fatbin"));
  overwrite_bytes(container, first_entry_size_offset, std::uint64_t{500} << 20U);
  std::string containers;
  for (int copy = 0; copy < 200; ++copy) containers += container;
  for (const std::string& content : {variables, containers}) {
    const test::ProcessResult process_result = test::run(
        {"prlimit", "--as=1073741824", "timeout", "20", CUMOD_TOOL, "inspect", directory.write("input", content)});
    CHECK(process_result.status == 1);
    CHECK_CONTAINS(process_result.output, "exceeds a limit");
  }
}

TEST_CASE("a symbol that would demangle into gigabytes keeps its mangled form") {
  // Each parameter is a pair of the one before it.
  std::string symbol = "_Z1k1PIiiE";
  for (const char level : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXY"))
    symbol += fmt::format("S_IS{0}_S{0}_E", level);
  const Image image = Image::from_text(test::make_counter_ptx(1, 0, fmt::format(".entry {}() {{ ret; }}", symbol)));
  CHECK(image.kernels().at(0).signature() == symbol);
  CHECK(image.select({90}).kernel(symbol).symbol == symbol);
}

}  // namespace
