#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "inputs.hpp"
#include "parallel.hpp"
#include "text.hpp"

namespace cumod::tool {
namespace {

/// A progress bar on standard error, which is drawn only on a terminal. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t total_count) : total_count_(total_count) { draw(); }

  void advance() {
    const std::scoped_lock lock(mutex_);
    ++completed_count_;
    draw();
  }

  /// Erases the bar and prints `text` to standard error.
  void replace_with(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    fmt::print(stderr, "{}{}", is_terminal_ ? "\r\x1B[K" : "", text);
  }

 private:
  void draw() const {
    constexpr std::size_t width = 40;
    if (!is_terminal_) return;
    fmt::print(stderr, "\r[{:<{}}] {}/{}", std::string(completed_count_ * width / total_count_, '#'), width,
               completed_count_, total_count_);
  }

  bool is_terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::size_t total_count_;
  std::mutex mutex_;
  std::size_t completed_count_ = 0;
};

std::vector<Target> get_local_targets() {
  std::vector<Target> targets{get_primary_context(0).device().target};
  for (int device = 1; device < Context::device_count(); ++device) {
    if (const Target target = get_primary_context(device).device().target; std::ranges::count(targets, target) == 0)
      targets.push_back(target);
  }
  return targets;
}

void check_cache_is_writable() {
  const std::filesystem::path directory = cache_info().folder;
  if (directory.empty())
    throw Error(ErrorCode::io, "The cache is disabled. Set CUMOD_CACHE_DIR, and set CUMOD_CACHE_MIB above 0.");
  std::error_code error;
  if (std::filesystem::exists(directory, error) &&
      (!std::filesystem::is_directory(directory, error) || ::access(directory.c_str(), W_OK) != 0)) {
    throw Error(ErrorCode::io, fmt::format("Cannot write to the cache in {}. Set CUMOD_CACHE_DIR to another directory.",
                                           escape_unprintable(directory.native())));
  }
}

}  // namespace

bool warm_cache(const Paths& inputs, std::vector<Target> targets, const std::filesystem::path& portable_directory) {
  if (portable_directory.empty()) {
    check_cache_is_writable();
  } else {
    set_compiler_settings({.portable_cache_directory = portable_directory, .write_portable_cache = true});
  }
  const Paths files = expand_directories(inputs);
  if (targets.empty()) targets = get_local_targets();
  const std::size_t total_count = files.size() * targets.size();
  ProgressBar progress_bar(total_count);
  auto results = map_in_parallel(total_count, [&](std::size_t index) {
    bool is_compiled = true;
    try {
      process_file(files[index / targets.size()],
                   [&](const Image& image) { compile_units(image, targets[index % targets.size()]); });
    } catch (const Error& error) {
      progress_bar.replace_with(fmt::format("{}\n", error.what()));
      is_compiled = false;
    }
    progress_bar.advance();
    return is_compiled;
  });
  progress_bar.replace_with("");
  std::size_t compiled_count = 0;
  for (auto& result : results) compiled_count += result.get() ? 1U : 0U;
  fmt::print("{} of {} ready.\n", compiled_count, pluralize(total_count, "module"));
  if (portable_directory.empty()) {
    print_cache_info();
  } else {
    fmt::print("To use this cache, set CUMOD_PORTABLE_CACHE_DIR to {}.\n",
               escape_unprintable(portable_directory.native()));
  }
  return compiled_count == total_count;
}

void print_cache_info() {
  constexpr double bytes_per_mib = 1 << 20;
  const CacheInfo info = cache_info();
  if (info.folder.empty()) {
    fmt::print("The cache is disabled.\n");
  } else {
    fmt::print("Directory: {}\nEntries: {}\nSize: {:.1f} of {:.0f} MiB\n", escape_unprintable(info.folder.native()),
               info.entries, static_cast<double>(info.size_bytes) / bytes_per_mib,
               static_cast<double>(info.limit_bytes) / bytes_per_mib);
  }
}

}  // namespace cumod::tool
