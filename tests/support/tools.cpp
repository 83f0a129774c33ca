#include "support/tools.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/ostream_sink.h>

#include <fstream>
#include <iostream>
#include <map>
#include <thread>

#include "support/subprocess.hpp"
#include "support/text.hpp"

namespace test {
namespace {

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

}  // namespace

Path get_module_path(std::string_view name) { return Path(CUMOD_BUILT_MODULES) / name; }
Path get_fixture_path(std::string_view name) { return Path(CUMOD_FIXTURES) / name; }

std::string read_file(const Path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

void write_file(const Path& path, std::string_view content) { std::ofstream(path, std::ios::binary) << content; }

std::string to_text(std::span<const std::byte> bytes) { return std::string(cumod::detail::as_text(bytes)); }

std::string compile_to_cubin_bytes(const cumod::Image& image, cumod::Target target) {
  return to_text(cumod::compile(image, target).codes().at(0).bytes());
}

std::string make_counter_ptx(int amount, int initial, std::string_view more) {
  return fmt::format(R"(.version 8.0
.target sm_75
.address_size 64
.visible .global .align 4 .u32 counter = {};
{}
.visible .entry bump()
{{
  red.global.add.u32 [counter], {};
  ret;
}}
)",
                     initial, more, amount);
}

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "cumod-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("Cannot make a temporary directory.");
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path TemporaryDirectory::write(const Path& name, std::string_view content) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  write_file(path_ / name, content);
  return path_ / name;
}

ScopedEnvironmentVariable::ScopedEnvironmentVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  ::setenv(name, value.c_str(), 1);
}

ScopedEnvironmentVariable::~ScopedEnvironmentVariable() {
  previous_ ? ::setenv(name_, previous_->c_str(), 1) : ::unsetenv(name_);
}

Log::Log() {
  auto logger = std::make_shared<spdlog::logger>("test", std::make_shared<spdlog::sinks::ostream_sink_mt>(lines_));
  logger->set_level(spdlog::level::debug);
  cumod::set_logger(logger);
}

Log::~Log() { cumod::set_logger(nullptr); }

std::size_t Log::count(std::string_view part) const { return count_occurrences(text(), part); }

std::size_t count_occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto found = text.find(part); found != std::string_view::npos; found = text.find(part, found + 1)) ++count;
  return count;
}

std::string describe_error_mismatch(const std::function<void()>& action, ErrorCode code,
                                    const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const cumod::Error& error) {
    if (error.code() != code) return fmt::format("code {}: {}", static_cast<int>(error.code()), error.what());
    for (const std::string& part : parts) {
      if (count_occurrences(error.what(), part) == 0) return fmt::format("no \"{}\" in: {}", part, error.what());
    }
    return "";
  }
  return "no error";
}

bool wait_until(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

ProcessResult run(const std::vector<std::string>& command, const std::vector<std::string>& variables) {
  std::vector<std::string> words{"/usr/bin/env"};
  words.insert(words.end(), variables.begin(), variables.end());
  words.insert(words.end(), command.begin(), command.end());
  cumod::detail::ToolResult result = cumod::detail::run_tool(words);
  return {result.status, std::move(result.log)};
}

bool add_scenario(const std::string& name, void (*body)()) { return scenarios().emplace(name, body).second; }

ProcessResult run_in_new_process(const std::string& scenario, const std::vector<std::string>& variables) {
  return run({"CUMOD_TEST_SCENARIO=1", "timeout", "120", std::filesystem::read_symlink("/proc/self/exe"), "--scenario",
              scenario},
             variables);
}

int run_scenario(const std::string& name) {
  std::cout << std::unitbuf;
  try {
    scenarios().at(name)();
    return 0;
  } catch (const std::exception& error) {
    std::cout << "Uncaught: " << error.what() << '\n';
    return 1;
  }
}

void print_error(const std::function<void()>& action) {
  try {
    action();
    std::cout << "no error\n";
  } catch (const cumod::Error& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace test
