// The watcher thread.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <iostream>

#include "registry/open_writers.hpp"
#include "support/scope_exit.hpp"
#include "unit/registry/plugin_fixture.hpp"

namespace {

namespace fs = std::filesystem;
using test::make_counter_ptx;

struct WatchedPlugin : LoadedPlugin {
  WatchedPlugin() : LoadedPlugin(true) {}

  bool wait_for_reload(const std::string& plugin = "count") {
    return test::wait_until([&] {
      const cumod::Changes changes = plugins.refresh();
      for (const cumod::Refusal& refusal : changes.refused) FAIL_CHECK(std::string(refusal.error.what()));
      return !changes.replaced.empty() && changes.replaced[0].plugin == plugin;
    });
  }

  test::TemporaryDirectory other_directory;
};

TEST_CASE_FIXTURE(WatchedPlugin,
                  "a plugin is reloaded when its file is overwritten, renamed over or replaced by a symbolic link") {
  directory.write("count.ptx", make_counter_ptx(2));
  CHECK(wait_for_reload());
  fs::rename(other_directory.write("a", make_counter_ptx(3)), directory / "count.ptx");
  CHECK(wait_for_reload());
  for (const int amount : {4, 5}) {
    fs::create_symlink(other_directory.write(std::to_string(amount), make_counter_ptx(amount)),
                       other_directory / "link");
    fs::rename(other_directory / "link", directory / "count.ptx");
    CHECK(wait_for_reload());
  }
  other_directory.write("5", make_counter_ptx(6));
  CHECK(wait_for_reload());
}

TEST_CASE_FIXTURE(WatchedPlugin,
                  "a plugin is reloaded when its directory is replaced, or a symbolic link to that is retargeted") {
  other_directory.write("new/count.ptx", make_counter_ptx(2));
  fs::rename(directory.path(), other_directory / "old");
  fs::rename(other_directory / "new", directory.path());
  CHECK(wait_for_reload());
  directory.write("count.ptx", make_counter_ptx(3));
  CHECK(wait_for_reload());

  for (const int release : {1, 2})
    other_directory.write(fmt::format("{}/other.ptx", release), make_counter_ptx(release));
  fs::create_directory_symlink("1", other_directory / "current");
  plugins.add_folder(other_directory / "current");
  plugins.preload(gpu, "other");
  fs::create_directory_symlink("2", other_directory / "next");
  fs::rename(other_directory / "next", other_directory / "current");
  CHECK(wait_for_reload("other"));
}

TEST_CASE_FIXTURE(WatchedPlugin, "a file that is still open for writing is not loaded, even if its prefix is valid") {
  std::ofstream file(directory / "count.ptx");
  file << make_counter_ptx(2) << std::flush;
  CHECK(rescan().empty());
  file << ".visible .global .u32 last;";
  file.close();
  CHECK(wait_for_reload());
  CHECK(plugins.global<int>(gpu, "count", "last").size_bytes() == 4);
}

TEST_CASE_FIXTURE(WatchedPlugin, "a source plugin is reloaded when a directly or macro-included header changes") {
  int value = 0;
  for (const char* include : {"#include \"inner/outer.cuh\"", "#define HEADER \"value.cuh\"\n#include HEADER"}) {
    const std::string name = fmt::format("source{}", value);
    directory.write("inner/outer.cuh", "#include \"../value.cuh\"");
    directory.write("value.cuh", fmt::format("__device__ char bytes[{}];", ++value));
    directory.write(name + ".cu", fmt::format("{}\n__global__ void run() {{ ++bytes[0]; }}", include));
    const auto bytes = plugins.global(gpu, name, "bytes");
    directory.write("value.cuh", fmt::format("__device__ char bytes[{}];", ++value));
    CHECK(wait_for_reload(name));
    CHECK(bytes.size_bytes() == value);
    plugins.unload(gpu, name);
  }
}

SCENARIO_BODY(idle_refresh) {
  cumod::Registry plugins;
  plugins.refresh();  // The first refresh starts the watcher thread.
  // From here on, any system call of this thread except exit_group raises SIGSYS.
  std::array<sock_filter, 4> rules{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                    {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_exit_group},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
                                    {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_TRAP}}};
  const sock_fprog filter{4, rules.data()};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
    throw std::runtime_error("prctl failed to install the seccomp filter.");
  ::_exit(plugins.refresh().empty() && plugins.try_refresh().empty() ? 0 : 1);
}

TEST_CASE("a refresh with no pending change makes no system call" * doctest::skip(sanitized_build)) {
  const test::ProcessResult result = test::run_in_new_process("idle_refresh");
  CHECK_MESSAGE(result.status == 0, result.output);
}

SCENARIO_BODY(fork_before_watcher_start) {
  cumod::Registry plugins;
  plugins.add("plugin", test::make_counter_version(0));
  const pid_t child = ::fork();
  if (child == 0) {
    test::print_error([&] { plugins.refresh(); });
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a forked child can use a registry whose watcher thread had not started") {
  CHECK_CONTAINS(test::run_in_new_process("fork_before_watcher_start").output, "no error");
}

SCENARIO_BODY(watcher_thread_creation_failure) {
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, std::size_t{1} << 60U);  // Exceeds the address space.
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
  const auto count_descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto initial_count = count_descriptors();
  try {
    const cumod::detail::Watcher watcher([](cumod::detail::Watcher&) {});
  } catch (const std::system_error&) {
    std::cout << count_descriptors() - initial_count << " leaked";
  }
}

TEST_CASE("a watcher that cannot create its thread leaks no descriptor" * doctest::skip(sanitized_build)) {
  CHECK(test::run_in_new_process("watcher_thread_creation_failure").output == "0 leaked");
}

TEST_CASE_FIXTURE(WatchedPlugin, "new and deleted files are reported") {
  directory.write("late.bin", make_counter_ptx(1));
  CHECK(test::wait_until([&] { return plugins.refresh().added == Names{"late"}; }));
  fs::remove(directory / "late.bin");
  CHECK(test::wait_until([&] { return plugins.refresh().removed == Names{"late"}; }));
}

TEST_CASE_FIXTURE(WatchedPlugin, "setting only the modification time is not mistaken for an open writer") {
  plugins.scan();
  fs::rename(other_directory.write("next", make_counter_ptx(2)), directory / "count.ptx");
  fs::last_write_time(directory / "count.ptx", fs::file_time_type::clock::now() - std::chrono::hours(1));
  CHECK(rescan().replaced.size() == 1);
}

TEST_CASE("listing the directories does not block the look-up of a known plugin") {
  const test::TemporaryDirectory directory;
  const test::Path known = directory.write("known.ptx", make_counter_ptx(1));
  cumod::detail::DirectoryIndex index;
  index.add(directory.path());
  directory.write("new.ptx", make_counter_ptx(1));
  std::future<cumod::detail::Paths> files;
  index.update_listing([&](const fs::path&) {
    files = std::async(std::launch::async, [&] { return index.get_files("known"); });
    CHECK(files.wait_for(std::chrono::seconds(10)) == std::future_status::ready);
    return false;
  });
  CHECK(files.get() == std::vector{known});
}

TEST_CASE_FIXTURE(LoadedPlugin, "a source plugin is reloaded when a macro-included header in a subdirectory changes") {
  directory.write("config.cuh", "#define HEADER \"nested/value.cuh\"");
  directory.write("nested/value.cuh", "__device__ char bytes[1];");
  directory.write("source.cu", "#include \"config.cuh\"\n#include HEADER\n__global__ void run() { ++bytes[0]; }");
  const auto bytes = plugins.global(gpu, "source", "bytes");
  directory.write("nested/value.cuh", "__device__ char bytes[2];");
  CHECK(rescan().replaced.size() == 1);
  CHECK(bytes.size_bytes() == 2);
}

TEST_CASE("inotify events and timestamps detect the writer of another user's file" * doctest::skip(::geteuid() != 0)) {
  const test::TemporaryDirectory directory;
  fs::permissions(directory.path(), fs::perms::all);
  const test::Path path = directory / "plugin.ptx";
  cumod::detail::Watcher watcher([](cumod::detail::Watcher&) {});
  watcher.set_directories({directory.path()});
  const auto is_being_written = [&](cumod::detail::Watcher* event_source, std::chrono::seconds quiet_period = {}) {
    constexpr uid_t nobody = 65534;
    fs::permissions(path, fs::perms::others_read, fs::perm_options::add);
    REQUIRE(::seteuid(nobody) == 0);
    const cumod::detail::ScopeExit restore_user([] { CHECK(::seteuid(0) == 0); });
    return cumod::detail::is_being_written(path, event_source, quiet_period);
  };
  std::ofstream file(path);
  file << make_counter_ptx(1) << std::flush;
  CHECK(watcher.get_last_write_event(path) == cumod::detail::Watcher::WriteEvent::modified);
  CHECK(is_being_written(&watcher));
  CHECK(is_being_written(nullptr, std::chrono::seconds(60)));
  CHECK_FALSE(is_being_written(nullptr));
  file.close();
  CHECK_FALSE(is_being_written(&watcher));
  fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(1));
  CHECK_FALSE(is_being_written(&watcher));
}

}  // namespace
