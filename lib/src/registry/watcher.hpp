#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "support/file.hpp"
#include "support/fork_detector.hpp"

namespace cumod::detail {

/// A file that stays open counts as complete this long after the last write.
inline constexpr std::chrono::seconds max_write_gap(10);

/// A thread that calls `scan` when a file in a watched directory is closed after a write, renamed or deleted. It also
/// polls a few times a second, for changes that inotify does not report: those on network file systems, and those to
/// symbolic links in a directory's path.
class Watcher {
 public:
  enum class WriteEvent { none, modified, closed };

  /// `scan` is first called immediately, and sets the watched directories.
  explicit Watcher(std::function<void(Watcher&)> scan);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  /// Replaces the set of watched directories.
  void set_directories(const std::set<std::filesystem::path>& directories);
  /// Returns the last write or close that inotify reported for `path` within `max_write_gap`.
  WriteEvent get_last_write_event(const std::filesystem::path& path);
  /// Makes the thread call `scan` again without delay.
  void wake() const;
  /// Returns whether this process is a forked child, in which the thread does not exist and may have left mutexes
  /// locked. Then no other member may be called, including the destructor.
  bool is_forked_child() const { return fork_detector_.is_forked_child(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct TimedEvent {
    WriteEvent event;
    Clock::time_point time = Clock::now();

    bool is_expired() const { return Clock::now() - time > max_write_gap; }
  };

  void run(const std::stop_token& stop);
  void wait_for_wake(Clock::duration timeout);
  void read_events();
  void handle_event(std::uint32_t mask, const std::filesystem::path& path);

  std::function<void(Watcher&)> scan_;
  File wake_event_;
  int inotify_descriptor_;  ///< Negative if `inotify_init1` failed.
  ForkDetector fork_detector_;
  std::mutex mutex_;                                  ///< Guards the two maps.
  std::map<int, std::filesystem::path> directories_;  ///< By watch descriptor.
  std::map<std::filesystem::path, TimedEvent> last_writes_;
  std::jthread thread_;
};

}  // namespace cumod::detail
