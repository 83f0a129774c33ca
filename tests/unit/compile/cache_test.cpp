#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <iostream>

#include "support/scope_exit.hpp"
#include "support/test.hpp"

namespace {

namespace fs = std::filesystem;

struct CacheFixture {
  test::TemporaryDirectory root;
  test::Path directory = root / "cache";
  test::ScopedEnvironmentVariable variable{"CUMOD_CACHE_DIR", directory};
  test::CompileCounter counter{&cumod::CompileStatistics::ptxas_count};

  static std::string compile(int amount, int sm = 90, const cumod::CompileOptions& options = {},
                             std::string_view more = "") {
    const auto image = cumod::Image::from_text(test::make_counter_ptx(amount, 0, more));
    return test::to_text(cumod::compile(image, {sm}, options).codes().at(0).bytes());
  }
  std::size_t get_compilation_count() const { return counter.get_count(); }

  /// Selects a toolkit whose ptxas reports release 12.0 and runs the shell commands in `script` to compile.
  test::ScopedEnvironmentVariable install_ptxas(const std::string& script) const {
    const std::string preamble = "#!/bin/sh\n[ \"$1\" = --version ] && exec echo 'release 12.0, V12.0.1'\n";
    fs::permissions(root.write("bin/ptxas", preamble + script), fs::perms::owner_all);
    return {"CUMOD_TOOLKIT", root.path()};
  }

  test::Path find_largest_entry() const {
    const std::vector<fs::directory_entry> entries(fs::directory_iterator(directory), {});
    return *std::ranges::max_element(entries, {}, [](const auto& entry) { return entry.file_size(); });
  }
};

TEST_CASE_FIXTURE(CacheFixture, "the cache is keyed by content, target and options, and is private") {
  const std::string first = compile(1);
  CHECK((compile(1) == first));
  CHECK(get_compilation_count() == 1);
  compile(2);
  compile(1, 86);
  compile(1, 90, {.max_registers = 40});
  CHECK(get_compilation_count() == 4);
  CHECK(fs::status(directory).permissions() == fs::perms::owner_all);
  CHECK(fs::status(find_largest_entry()).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE_FIXTURE(CacheFixture, "the cache key includes the compiler version") {
  compile(1);
  const test::ScopedEnvironmentVariable toolkit = install_ptxas("exec " CUMOD_TOOLKIT_BIN "/ptxas \"$@\"");
  compile(1);
  CHECK(get_compilation_count() == 2);
}

TEST_CASE_FIXTURE(CacheFixture, "an entry that is corrupt, cut short or writable by others is rebuilt") {
  const std::string expected = compile(1);
  const test::Path entry = find_largest_entry();
  std::string flipped = test::read_file(entry);
  flipped[flipped.size() / 2] ^= 1;
  for (const std::string& content : {flipped, flipped.substr(0, 10), std::string()}) {
    test::write_file(entry, content);
    CHECK((compile(1) == expected));
  }
  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  compile(1);
  compile(1);
  CHECK(get_compilation_count() == 5);
}

TEST_CASE_FIXTURE(CacheFixture, "compilation succeeds if the cache directory is not writable") {
  test::write_file(directory, "a regular file");
  CHECK((compile(1) == compile(1)));
  CHECK(get_compilation_count() == 2);
}

TEST_CASE_FIXTURE(CacheFixture, "compilation succeeds on a full disk, and leaves no partial entry") {
  const std::string expected = compile(1);
  const auto size = fs::file_size(find_largest_entry());
  cumod::clear_cache();
  // The compiler's output still fits this limit; the entry, with its header, does not.
  rlimit previous{};
  ::getrlimit(RLIMIT_FSIZE, &previous);
  const rlimit small{size - 1, previous.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const std::string result = compile(1);
  ::setrlimit(RLIMIT_FSIZE, &previous);
  std::signal(SIGXFSZ, handler);
  CHECK((result == expected));
  CHECK(fs::is_empty(directory));
}

TEST_CASE_FIXTURE(CacheFixture, "the cache stays within its limit and deletes nothing else") {
  const test::ScopedEnvironmentVariable limit("CUMOD_CACHE_MIB", "1");
  const test::Path unrelated_file = root.write("cache/notes.txt", "mine");
  cumod::clear_cache();
  for (int amount = 0; amount < 12; ++amount) compile(amount, 90, {}, ".visible .global .b8 ballast[200000] = {1};");
  CHECK(cumod::cache_info().size_bytes <= 1 << 20);
  CHECK(cumod::cache_info().entries >= 3);
  compile(11, 90, {}, ".visible .global .b8 ballast[200000] = {1};");
  CHECK(get_compilation_count() == 12);
  cumod::clear_cache();
  CHECK(cumod::cache_info().entries == 0);
  CHECK(test::read_file(unrelated_file) == "mine");
}

TEST_CASE("the directory follows XDG_CACHE_HOME unless CUMOD_CACHE_DIR is set") {
  const test::ScopedEnvironmentVariable xdg("XDG_CACHE_HOME", "/somewhere");
  const test::ScopedEnvironmentVariable own("CUMOD_CACHE_DIR", "");
  CHECK(cumod::cache_info().folder == "/somewhere/cumod");
}

SCENARIO_BODY(compile_four) {
  for (int amount = 0; amount < 4; ++amount)
    std::cout << std::hash<std::string>()(CacheFixture::compile(amount)) << '\n';
  std::cout << "ptxas_count=" << cumod::get_compile_statistics().ptxas_count;
}

TEST_CASE_FIXTURE(CacheFixture, "sixteen processes on a cold cache compile each module once") {
  std::vector<std::future<test::ProcessResult>> ranks(16);
  for (auto& rank : ranks)
    rank = std::async(std::launch::async, [] { return test::run_in_new_process("compile_four"); });
  std::size_t compiled = 0;
  for (auto& rank : ranks) {
    const test::ProcessResult process_result = rank.get();
    CHECK(process_result.status == 0);
    CHECK_CONTAINS(process_result.output, std::to_string(std::hash<std::string>()(compile(3))));
    compiled += std::stoul(process_result.output.substr(process_result.output.rfind('=') + 1));
  }
  CHECK(compiled == 4);
}

TEST_CASE_FIXTURE(CacheFixture, "a waiting thread compiles after the lock owner is killed") {
  const std::string expected = compile(1);
  test::Path partial = find_largest_entry();
  fs::rename(find_largest_entry(), partial.replace_extension(".cumod-partial"));
  const test::Path locked = root / "locked";
  const pid_t lock_owner = ::fork();
  if (lock_owner == 0) {
    ::flock(::open(partial.c_str(), O_RDWR), LOCK_EX);
    ::creat(locked.c_str(), S_IRUSR);
    ::pause();
  }
  CHECK(test::wait_until([&] { return fs::exists(locked); }));
  auto waiter = std::async(std::launch::async, [] { return compile(1); });
  CHECK(waiter.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  ::kill(lock_owner, SIGKILL);
  ::waitpid(lock_owner, nullptr, 0);
  CHECK((waiter.get() == expected));
}

TEST_CASE_FIXTURE(CacheFixture, "the truncated output of a killed ptxas is not cached when SIGCHLD is ignored") {
  const std::string expected = compile(1);
  const test::Path truncated = root.write("truncated", expected.substr(0, expected.size() / 2));
  const test::ScopedEnvironmentVariable toolkit =
      install_ptxas(fmt::format("cat {} >&3; kill -9 $$", truncated.native()));
  {
    const auto handler = std::signal(SIGCHLD, SIG_IGN);
    const cumod::detail::ScopeExit restore([&] { std::signal(SIGCHLD, handler); });
    CHECK_ERROR(compile(1), compile_failed, "incomplete cubin");
  }
  install_ptxas("exec " CUMOD_TOOLKIT_BIN "/ptxas \"$@\"");
  CHECK((compile(1) == expected));
}

TEST_CASE("a subprocess does not inherit the blocked signals of the calling thread") {
  const auto run_with_blocked_signals = [] {
    sigset_t all_signals;
    ::sigfillset(&all_signals);
    ::pthread_sigmask(SIG_BLOCK, &all_signals, nullptr);
    return test::run({"grep", "SigBlk", "/proc/self/status"}).output;
  };
  CHECK(std::async(std::launch::async, run_with_blocked_signals).get() == "SigBlk:\t0000000000000000\n");
}

TEST_CASE_FIXTURE(CacheFixture, "a lock whose owner makes no progress times out, and the result is still cached") {
  const std::string expected = compile(1);
  test::Path partial = find_largest_entry();
  fs::rename(find_largest_entry(), partial.replace_extension(".cumod-partial"));
  const int stopped_owner = ::open(partial.c_str(), O_RDWR | O_CLOEXEC);
  REQUIRE(::flock(stopped_owner, LOCK_EX) == 0);
  auto result = std::async(std::launch::async, [] { return std::vector{compile(1), compile(1)}; });
  CHECK(result.wait_for(std::chrono::seconds(20)) == std::future_status::ready);
  ::close(stopped_owner);
  CHECK((result.get() == std::vector{expected, expected}));
  CHECK(get_compilation_count() == 2);
}

TEST_CASE_FIXTURE(CacheFixture, "a compilation that outlasts the lock timeout is not duplicated") {
  const test::ScopedEnvironmentVariable toolkit = install_ptxas("sleep 6; exec " CUMOD_TOOLKIT_BIN "/ptxas \"$@\"");
  auto concurrent = std::async(std::launch::async, [] { return compile(1); });
  const std::string result = compile(1);
  CHECK((concurrent.get() == result));
  CHECK(get_compilation_count() == 1);
}

}  // namespace
