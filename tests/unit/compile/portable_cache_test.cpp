#include <sys/stat.h>

#include <iostream>

#include "support/text.hpp"
#include "unit/fixture.hpp"

namespace {

namespace fs = std::filesystem;
using cumod::Image;

/// A portable cache in a temporary directory. The private cache is disabled.
struct PortableCacheFixture {
  test::TemporaryDirectory root;
  test::Path directory = root / "cache";
  test::ScopedEnvironmentVariable no_private_cache{"CUMOD_CACHE_MIB", "0"};

  PortableCacheFixture() = default;
  PortableCacheFixture(const PortableCacheFixture&) = delete;
  PortableCacheFixture& operator=(const PortableCacheFixture&) = delete;
  ~PortableCacheFixture() { cumod::set_compiler_settings({}); }

  void enable_writing(const test::Path& toolkit = {}) const {
    cumod::set_compiler_settings(
        {.toolkit_directory = toolkit, .portable_cache_directory = directory, .write_portable_cache = true});
  }
  void enable_reading(const test::Path& toolkit = "/absent") const {
    cumod::set_compiler_settings(
        {.toolkit_directory = toolkit, .portable_cache_directory = directory, .forbid_compilation = true});
  }

  static std::string compile_counter(int amount, int sm = 90, const cumod::CompileOptions& options = {}) {
    const Image cubin = cumod::compile(Image::from_text(test::make_counter_ptx(amount), "counter.ptx"), {sm}, options);
    return test::to_text(cubin.codes().at(0).bytes());
  }
  static std::size_t compile_array_size(const test::Path& path, const cumod::SourceOptions& options = {}) {
    return cumod::compile(Image::open(path, options), {90}).select({90}).global("bytes").size_bytes;
  }
};

SCENARIO_BODY(load_module_directory) {
  const cumod::Context gpu = cumod::Context::primary(0);
  for (const cumod::LoadResult& result :
       gpu.load_all(cumod::find_module_files(cumod::detail::get_environment_variable("MODULE_DIRECTORY"))))
    std::cout << (result.error ? result.error->what() : "loaded") << '\n';
  const cumod::CompileStatistics statistics = cumod::get_compile_statistics();
  std::cout << statistics.nvrtc_count + statistics.ptxas_count + statistics.link_count << " compilations, "
            << fake_driver::count_calls("cuModuleLoadDataEx") << " by the driver\n";
}

TEST_CASE_FIXTURE(PortableCacheFixture, "a portable cache serves moved source, PTX and parents without a toolkit") {
  root.write("build/modules/source.cu", "#include \"detail/size.h\"\n__device__ char bytes[SIZE];");
  root.write("build/modules/detail/size.h", "#define SIZE 3");
  root.write("build/modules/counter.ptx", test::make_counter_ptx(1));
  fs::copy(test::get_module_path("dynamic_parallelism.fatbin"), root / "build/modules");
  const mode_t previous_mask = ::umask(S_IRWXG | S_IRWXO);
  const test::ProcessResult warm = test::run(
      {CUMOD_TOOL, "cache", "warm", root / "build/modules", "--arch", "sm_90", "--portable", root / "build/a/cache"});
  ::umask(previous_mask);
  CHECK_CONTAINS(warm.output, "3 of 3 modules ready");
  fs::rename(root / "build", root / "run");

  std::size_t entry_count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(root / "run/a/cache")) {
    CHECK(entry.status().permissions() == fs::perms{0644});
    ++entry_count;
  }
  CHECK(entry_count == 4);
  for (const char* name : {"run/a", "run/a/cache"}) CHECK(fs::status(root / name).permissions() == fs::perms{0755});

  const auto load_with = [&](const std::string& variable) {
    return test::run_in_new_process("load_module_directory",
                                    {"MODULE_DIRECTORY=" + (root / "run/modules").string(), "CUMOD_TOOLKIT=/absent",
                                     "CUMOD_FORBID_COMPILATION=1", variable})
        .output;
  };
  CHECK(load_with("CUMOD_PORTABLE_CACHE_DIR=" + (root / "run/a/cache").string()) ==
        "loaded\nloaded\nloaded\n0 compilations, 0 by the driver\n");
  const std::string without_setting = load_with("CUMOD_CACHE_DIR=" + (root / "run/a/cache").string());
  CHECK(test::count_occurrences(without_setting, "compilation is forbidden") == 3);
  CHECK_CONTAINS(without_setting, "0 compilations, 0 by the driver");
}

TEST_CASE_FIXTURE(PortableCacheFixture, "changed PTX, options or target miss the portable cache") {
  enable_writing();
  const std::string expected = compile_counter(1);
  cumod::link({Image::from_text(test::make_counter_ptx(1))}, {90});
  enable_reading();
  CHECK((compile_counter(1) == expected));
  CHECK_ERROR(compile_counter(2), unsupported, "counter.ptx", "sm_90", directory, "forbid_compilation", "cache warm");
  CHECK_ERROR(compile_counter(1, 86), unsupported, "sm_86", "forbidden");
  CHECK_ERROR(compile_counter(1, 90, {.max_registers = 32}), unsupported, "forbidden");
  CHECK(cumod::link({Image::from_text(test::make_counter_ptx(1))}, {90}).kernels().size() == 1);
  CHECK_ERROR(cumod::link({Image::from_text(test::make_counter_ptx(2))}, {90}), unsupported, "forbidden");
}

TEST_CASE_FIXTURE(PortableCacheFixture, "a changed, added or removed header misses the portable cache") {
  const test::Path path =
      root.write("k.cu", "#include <size.h>\n#include \"memory.h\"\n__device__ char bytes[A + B + C];");
  const test::Path header = root.write("include/size.h", "#define A 1");
  const cumod::SourceOptions options{
      .options = {"-DC=4"}, .include_folders = {root / "include"}, .headers = {{"memory.h", "#define B 2"}}};
  enable_writing();
  CHECK(compile_array_size(path, options) == 7);
  enable_reading();
  const auto check_miss = [&](const cumod::SourceOptions& changed_options) {
    CHECK_ERROR(compile_array_size(path, changed_options), unsupported, "k.cu", "forbidden");
  };
  check_miss({.options = {"-DC=5"}, .include_folders = options.include_folders, .headers = options.headers});
  check_miss({options.options, options.include_folders, {}, {{"memory.h", "#define B 3"}}});
  // The second file replaces a header that only the toolkit's headers include.
  for (const char* name : {"size.h", "driver_types.h"}) {
    const test::Path added = root.write(name, "#define A 8");
    check_miss(options);
    fs::remove(added);
  }
  test::write_file(header, "#define A 9");
  check_miss(options);
  fs::remove(header);
  check_miss(options);
  test::write_file(header, "#define A 1");
  CHECK(compile_array_size(path, options) == 7);
}

TEST_CASE_FIXTURE(PortableCacheFixture,
                  "an edited toolkit header misses the portable cache, and another version hits") {
  const test::Path toolkit = root / "toolkit";
  const test::Path header = root.write("toolkit/include/cuda_fp16.h", "#define SIZE 1");
  const test::Path version_header = root.write("toolkit/include/cuda_runtime_api.h", "#define CUDART_VERSION 12040");
  fs::create_symlink(CUMOD_TOOLKIT_BIN, toolkit / "bin");
  fs::create_symlink(CUMOD_TOOLKIT_LIB, toolkit / "lib");
  const test::Path path = root.write("k.cu", "#include <cuda_fp16.h>\n__device__ char bytes[SIZE];");
  enable_writing(toolkit);
  CHECK(compile_array_size(path) == 1);
  enable_reading(toolkit);
  CHECK(compile_array_size(path) == 1);
  test::write_file(header, "#define SIZE 2");
  CHECK_ERROR(compile_array_size(path), unsupported, "forbidden");
  test::write_file(version_header, "#define CUDART_VERSION 12090");
  CHECK(compile_array_size(path) == 1);
}

TEST_CASE_FIXTURE(PortableCacheFixture, "an invalid entry of the portable cache is ignored with a warning") {
  enable_writing();
  const std::string expected = compile_counter(1);
  const test::Path entry = *fs::directory_iterator(directory);
  const std::string stored = test::read_file(entry);
  enable_reading();
  const auto check_ignored = [&](const std::string& content, std::string_view reason) {
    const test::Log log;
    test::write_file(entry, content);
    CHECK_ERROR(compile_counter(1), unsupported, "forbidden");
    CHECK(log.count(reason) == 1);
  };
  std::string flipped = stored;
  flipped.back() ^= 1;
  const std::string body = stored.substr(stored.find('\n'));
  for (const std::string& content :
       {flipped, stored.substr(0, 30), std::string(), "cumod-portable-cache 1 12 -1 0" + body})
    check_ignored(content, "corrupt");
  check_ignored("cumod-portable-cache 2" + body, "format version is 2");
  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  check_ignored(stored, "writable by all users");

  cumod::set_compiler_settings({.portable_cache_directory = directory});
  CHECK((compile_counter(1) == expected));
  CHECK(std::distance(fs::directory_iterator(directory), {}) == 1);
}

SCENARIO_BODY(load_counter_ptx) {
  test::print_error([] { cumod::Context::primary(0).load(Image::from_text(test::make_counter_ptx(1))); });
  std::cout << fake_driver::count_calls("cuModuleLoadDataEx") << " by the driver\n";
}

TEST_CASE_FIXTURE(PortableCacheFixture, "an entry from a toolkit that is newer than the driver is ignored" *
                                            doctest::skip(CUDA_VERSION < 13000)) {
  enable_writing();
  compile_counter(1);
  const std::string output =
      test::run_in_new_process("load_counter_ptx", {"FAKE_DRIVER_VERSION=12040", "CUMOD_TOOLKIT=/absent",
                                                    "CUMOD_PORTABLE_CACHE_DIR=" + directory.string()})
          .output;
  CHECK_CONTAINS(output, "newer than the driver");
  CHECK_CONTAINS(output, "no error\n1 by the driver");
}

TEST_CASE_FIXTURE(PortableCacheFixture, "writing the portable cache reports every result that it cannot store") {
  CHECK_ERROR(cumod::set_compiler_settings({.write_portable_cache = true}), invalid_argument,
              "portable_cache_directory");
  enable_writing();
  CHECK_ERROR(cumod::compile(Image::from_source("#define NAME <math.h>\n#include NAME"), {90}), unsupported,
              "cannot be stored in a portable cache");
  test::write_file(directory, "a regular file");
  CHECK_ERROR(compile_counter(1), io, directory);
}

TEST_CASE_FIXTURE(PortableCacheFixture, "the fixture of portable cache format 1 is a hit") {
  fs::copy(test::get_fixture_path("cache_v1/entries"), directory);
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) fs::permissions(entry, fs::perms{0444});
  enable_reading();
  const test::CompileCounter hits(&cumod::CompileStatistics::cache_hit_count);
  CHECK(compile_array_size(test::get_fixture_path("cache_v1/table.cu")) == 12);
  const Image relocatable = Image::open(test::get_fixture_path("portable_nvcc12.1_rdc.cubin"));
  CHECK_FALSE(cumod::compile(relocatable, {90}).codes().at(0).relocatable());
  CHECK(hits.get_count() == 3);
}

TEST_CASE_FIXTURE(PortableCacheFixture,
                  "directories in code override the environment, and a private hit is not forbidden") {
  const test::ScopedEnvironmentVariable limit("CUMOD_CACHE_MIB", "16");
  const test::ScopedEnvironmentVariable toolkit("CUMOD_TOOLKIT", "/absent");
  cumod::CompilerSettings settings{.cache_directory = root / "private", .toolkit_directory = CUMOD_TOOLKIT_BIN "/.."};
  cumod::set_compiler_settings(settings);
  CHECK(cumod::cache_info().folder == root / "private");
  const std::string expected = compile_counter(1);
  settings.forbid_compilation = true;
  cumod::set_compiler_settings(settings);
  CHECK((compile_counter(1) == expected));
  CHECK_ERROR(compile_counter(2), unsupported, "forbidden");
}

}  // namespace
