#include "support/test.hpp"

namespace {

namespace fs = std::filesystem;

struct ConsumerProject {
  ConsumerProject() { fs::copy(CUMOD_SOURCE "/tests/package/project", directory / "my project"); }

  /// Runs `command` with bash in `directory`, requires exit status 0, and returns the output.
  std::string run_shell(const std::string& command) const {
    const test::ProcessResult result = test::run({"-C", directory.path(), "bash", "-ec", command}, {});
    REQUIRE_MESSAGE(result.status == 0, command, "\n", result.output);
    return result.output;
  }

  void configure(const std::string& options) const {
    run_shell(
        fmt::format("'{}' -S 'my project' -B build -DCMAKE_CXX_COMPILER='{}' -DCUDAToolkit_ROOT='{}/..' "
                    "-DCMAKE_DISABLE_FIND_PACKAGE_{{doctest,CLI11}}=ON {}",
                    CUMOD_CMAKE, CUMOD_CXX, CUMOD_TOOLKIT_BIN, options));
  }
  std::string build_and_run() const {
    return run_shell("'" CUMOD_CMAKE "' --build build --parallel $(nproc) && build/app");
  }

  test::TemporaryDirectory directory;
};

TEST_CASE_FIXTURE(ConsumerProject, "the installed CMake and pkg-config packages are relocatable") {
  run_shell("'" CUMOD_CMAKE "' --install '" CUMOD_BUILD "' --prefix first && mv first moved");
  CHECK(fs::exists(directory / "moved/share/cumod/cumod_export.py"));
  configure("-DCMAKE_PREFIX_PATH=$PWD/moved -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON");
  CHECK_CONTAINS(build_and_run(), "2 kernels, 12 bytes");
  directory.write("my project/size.cuh", "constexpr int value_count = 5;");
  CHECK_CONTAINS(build_and_run(), "2 kernels, 20 bytes");
  CHECK_CONTAINS(run_shell("moved/bin/cumod inspect build/external_kernels.cubin"), "relocatable, dynamic parallelism");
  CHECK_CONTAINS(
      run_shell("lib=$(dirname $PWD/moved/lib*/pkgconfig); export PKG_CONFIG_PATH=$PKG_CONFIG_PATH:$lib/pkgconfig "
                "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$lib\n"
                "'" CUMOD_CXX
                "' -std=c++20 'my project/main.cpp' $(pkg-config --cflags --libs cumod) -o pkg_config_app\n"
                "cd build && ../pkg_config_app"),
      "2 kernels, 20 bytes");
}

TEST_CASE_FIXTURE(ConsumerProject, "an optional find_package reports a missing dependency without an error") {
  run_shell("'" CUMOD_CMAKE "' --install '" CUMOD_BUILD "' --prefix installed");
  directory.write("optional/CMakeLists.txt",
                  "cmake_minimum_required(VERSION 3.25)\nproject(optional CXX)\nfind_package(cumod)\n"
                  "message(STATUS \"cumod_FOUND=${cumod_FOUND}\")\n");
  CHECK_CONTAINS(run_shell("'" CUMOD_CMAKE "' -S optional -B build -DCMAKE_CXX_COMPILER='" CUMOD_CXX
                           "' -DCMAKE_PREFIX_PATH=$PWD/installed -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"),
                 "cumod_FOUND=0");
}

TEST_CASE_FIXTURE(
    ConsumerProject,
    "FetchContent with BUILD_SHARED_LIBS builds only the shared library, which exports only the public API") {
  run_shell("mkdir origin && cp -r '" CUMOD_SOURCE
            "'/{CMakeLists.txt,lib} origin && cd origin && git init -q -b main && git add .\n"
            "git -c user.name=test -c user.email= -c commit.gpgsign=false commit -qm sources");
  configure("-DCUMOD_URL=file://$PWD/origin -DBUILD_SHARED_LIBS=ON");
  CHECK_CONTAINS(build_and_run(), "2 kernels, 12 bytes");
  CHECK(fs::exists(directory / "build/_deps/cumod-build/lib/libcumod.so"));
  CHECK_FALSE(fs::exists(directory / "build/_deps/cumod-build/bin"));

  const auto list_symbols = [&](std::string_view nm_arguments, std::string_view types) {
    return run_shell(fmt::format("nm --demangle {} | sed -n 's/^[0-9a-f]* [{}] //p' | sort -u", nm_arguments, types));
  };
  const std::string exported = list_symbols("--dynamic build/_deps/cumod-build/lib/libcumod.so", "A-Za-z");
  const auto contains_line = [&](const std::string& line) {
    return test::count_occurrences(exported, line + '\n') != 0;
  };
  std::istringstream defined(list_symbols("build/_deps/cumod-build/lib/src/api/CMakeFiles/*/*/*.o", "T"));
  std::size_t public_count = 0;
  for (std::string symbol; std::getline(defined, symbol);) {
    if (symbol.starts_with("cumod::detail::")) continue;
    ++public_count;
    CHECK_MESSAGE(contains_line(symbol), symbol, " lacks CUMOD_EXPORT");
  }
  CHECK(public_count > 100);
  CHECK(contains_line("typeinfo for cumod::Error"));
  CHECK(test::count_occurrences(exported, "\ncumod::detail::") ==
        test::count_occurrences(exported, "\ncumod::detail::PendingBytes"));
}

}  // namespace
