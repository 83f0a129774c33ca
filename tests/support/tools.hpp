#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <cumod/cumod.hpp>

namespace test {

using cumod::ErrorCode;
using Path = std::filesystem::path;

/// A file built from modules/tests, and one kept in tests/fixtures.
Path get_module_path(std::string_view name);
Path get_fixture_path(std::string_view name);

std::string read_file(const Path& path);
void write_file(const Path& path, std::string_view content);
std::string to_text(std::span<const std::byte> bytes);

/// The bytes of the one cubin that `image` gives for a target.
std::string compile_to_cubin_bytes(const cumod::Image& image, cumod::Target target);

/// PTX with a `counter` that starts at `initial`, and a kernel `bump()` that adds `amount` to it.
std::string make_counter_ptx(int amount, int initial = 0, std::string_view more = "");

/// An empty directory that is deleted afterwards.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }
  Path write(const Path& name, std::string_view content) const;

 private:
  Path path_;
};

/// Sets an environment variable while it lives.
class ScopedEnvironmentVariable {
 public:
  ScopedEnvironmentVariable(const char* name, const std::string& value);
  ScopedEnvironmentVariable(const ScopedEnvironmentVariable&) = delete;
  ScopedEnvironmentVariable& operator=(const ScopedEnvironmentVariable&) = delete;
  ~ScopedEnvironmentVariable();

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

/// Collects cumod's log while it lives.
class Log {
 public:
  Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();

  std::string text() const { return lines_.str(); }
  std::size_t count(std::string_view part) const;

 private:
  std::ostringstream lines_;
};

/// Returns the number of compilations of one kind since it was created.
class CompileCounter {
 public:
  explicit CompileCounter(std::uint64_t cumod::CompileStatistics::*kind) : kind_(kind) {}
  std::uint64_t get_count() const { return cumod::get_compile_statistics().*kind_ - initial_.*kind_; }

 private:
  std::uint64_t cumod::CompileStatistics::*kind_;
  cumod::CompileStatistics initial_ = cumod::get_compile_statistics();
};

std::size_t count_occurrences(std::string_view text, std::string_view part);

/// Empty if `action` throws an Error with this code and all these parts in its message; else what went wrong.
std::string describe_error_mismatch(const std::function<void()>& action, ErrorCode code,
                                    const std::vector<std::string>& parts);

/// Polls for up to ten seconds.
bool wait_until(const std::function<bool()>& condition);

struct ProcessResult {
  int status;
  std::string output;  ///< Standard output and standard error.
};

/// Runs a program without a shell. `variables` are NAME=value.
ProcessResult run(const std::vector<std::string>& command, const std::vector<std::string>& variables = {});

/// A scenario runs in a new process of the test program, for what a process can do only once.
bool add_scenario(const std::string& name, void (*body)());
ProcessResult run_in_new_process(const std::string& scenario, const std::vector<std::string>& variables = {});
int run_scenario(const std::string& name);

/// Prints the message of the Error that `action` throws, or "no error".
void print_error(const std::function<void()>& action);

}  // namespace test
