#include "registry/open_writers.hpp"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "support/text.hpp"

namespace cumod::detail {

bool is_being_written(const std::filesystem::path& path, Watcher* watcher, std::chrono::milliseconds quiet_period) {
  using enum Watcher::WriteEvent;
  const Watcher::WriteEvent event = watcher != nullptr ? watcher->get_last_write_event(path) : none;
  if (event == closed) return false;  // The kernel reports a close before it stops counting the writer.
  const auto age =
      std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - FileStamp::from_path(path).changed);
  try {
    const auto has_writer = age < max_write_gap ? File::open(path, O_RDONLY).has_open_writer() : std::nullopt;
    return has_writer.value_or(event == modified || age < quiet_period);
  } catch (const Error&) {
    return false;  // Reading the file reports the error.
  }
}

SnapshotPointer read_complete_snapshot(const Paths& files, const SourceOptions& source, Watcher* watcher) {
  using namespace std::chrono_literals;
  constexpr auto timeout = 1s;
  constexpr auto poll_interval = 2ms;
  constexpr auto quiet_period = 100ms;
  const auto is_incomplete = [&](const auto& path) { return is_being_written(path, watcher, quiet_period); };
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (Paths dependencies = files;; std::this_thread::sleep_for(poll_interval)) {
    if (std::ranges::none_of(dependencies, is_incomplete)) {
      auto snapshot = std::make_shared<const PluginSnapshot>(files, source);
      dependencies = snapshot->list_dependencies();
      if (std::ranges::none_of(dependencies, is_incomplete) && snapshot->is_up_to_date(files)) return snapshot;
    }
    if (std::chrono::steady_clock::now() < deadline) continue;
    const auto incomplete = std::ranges::find_if(dependencies, is_incomplete);
    throw_error(
        ErrorCode::io, "Cannot read {}: it was open for writing or kept changing for {} s. Retry when it is closed.",
        escape_string((incomplete != dependencies.end() ? *incomplete : files.front()).native()), timeout.count());
  }
}

}  // namespace cumod::detail
