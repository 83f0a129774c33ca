#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <iostream>

#include "support/test.hpp"

namespace {

/// Prints the line that `./run test` adds up.
struct Totals : doctest::ConsoleReporter {
  using ConsoleReporter::ConsoleReporter;

  void test_run_end(const doctest::TestRunStats& run) override {
    ConsoleReporter::test_run_end(run);
    std::cout << "Totals: " << run.numTestCasesPassingFilters - run.numTestCasesFailed << " passed, "
              << run.numTestCasesFailed << " failed, " << run.numTestCases - run.numTestCasesPassingFilters
              << " skipped\n";
  }
};

DOCTEST_REGISTER_REPORTER("totals", 0, Totals);

}  // namespace

/// nvJitLink loses memory when a link fails.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): LeakSanitizer asks for this name.
extern "C" const char* __lsan_default_suppressions() { return "leak:libnvJitLink"; }

/// NVRTC synchronizes with atomic operations that are not instrumented, and nvJitLink destroys a locked mutex at exit.
/// Each pattern must match at most one library, so none matches the mocks of the tests.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): ThreadSanitizer asks for this name.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:libnvrtc.so.13\ncalled_from_lib:libnvrtc.so.12.\n"
         "called_from_lib:libnvJitLink.so.13\ncalled_from_lib:libnvJitLink.so.12.\n";
}

int main(int count, char** arguments) {
  constexpr int all_skipped = 77;
  if (count == 3 && std::string_view(arguments[1]) == "--scenario") return test::run_scenario(arguments[2]);
  std::cout << std::unitbuf;
  const test::TemporaryDirectory cache;
  const test::ScopedEnvironmentVariable cache_variable("CUMOD_CACHE_DIR", cache.path());
  doctest::Context context;
  context.addFilter("reporters", "totals");
  context.applyCommandLine(count, arguments);
  const bool skip = CUMOD_NEEDS_GPU && cumod::Context::device_count() == 0;
  if (skip) context.addFilter("test-case-exclude", "*");
  const int result = context.run();
  return skip ? all_skipped : result;
}
