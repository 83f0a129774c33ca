#include "registry/watcher.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "support/log.hpp"

namespace cumod::detail {

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto min_poll_interval = 250ms;
/// The poll interval is at least this multiple of a scan's CPU time, which limits polling to 2% of a core.
constexpr int poll_interval_factor = 50;
constexpr std::uint32_t inotify_event_mask =
    IN_MODIFY | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF;

}  // namespace

Watcher::Watcher(std::function<void(Watcher&)> scan)
    : scan_(std::move(scan)),
      wake_event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an event descriptor"),
      inotify_descriptor_(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
  try {
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  } catch (...) {
    if (inotify_descriptor_ >= 0) ::close(inotify_descriptor_);
    throw;
  }
}

Watcher::~Watcher() {
  thread_.request_stop();
  wake();
  thread_.join();
  if (inotify_descriptor_ >= 0) ::close(inotify_descriptor_);
}

void Watcher::wake() const { ::eventfd_write(wake_event_.get_descriptor(), 1); }

void Watcher::run(const std::stop_token& stop) {
  sigset_t all_signals;
  ::sigfillset(&all_signals);
  ::pthread_sigmask(SIG_BLOCK, &all_signals, nullptr);
  ::pthread_setname_np(::pthread_self(), "cumod watcher");
  if (inotify_descriptor_ < 0) log(LogLevel::info, "inotify is not available, so plugin directories are only polled.");
  while (!stop.stop_requested()) {
    try {
      timespec start{};
      timespec end{};
      ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
      scan_(*this);
      ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
      const auto cpu_time =
          std::chrono::seconds(end.tv_sec - start.tv_sec) + std::chrono::nanoseconds(end.tv_nsec - start.tv_nsec);
      wait_for_wake(std::max<Clock::duration>(min_poll_interval, cpu_time * poll_interval_factor));
    } catch (const std::exception& error) {
      log(LogLevel::warn, "The scan for changed plugins failed: {}", error.what());
      std::this_thread::sleep_for(min_poll_interval);
    }
  }
}

void Watcher::wait_for_wake(Clock::duration timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  for (eventfd_t wake_count = 0; ::eventfd_read(wake_event_.get_descriptor(), &wake_count) != 0;) {
    const auto remaining = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    std::array<pollfd, 2> sources{{{wake_event_.get_descriptor(), POLLIN, 0}, {inotify_descriptor_, POLLIN, 0}}};
    if (remaining <= 0ms || ::poll(sources.data(), sources.size(), static_cast<int>(remaining.count())) == 0) return;
    const std::scoped_lock lock(mutex_);
    read_events();
  }
}

void Watcher::read_events() {
  std::array<char, 16 << 10> buffer;
  for (ssize_t size = 0; (size = ::read(inotify_descriptor_, buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (std::size_t offset = 0; offset < static_cast<std::size_t>(size); offset += sizeof event + event.len) {
      std::memcpy(&event, &buffer[offset], sizeof event);
      const auto directory = directories_.find(event.wd);
      const fs::path path =
          directory != directories_.end() && event.len != 0 ? directory->second / &buffer[offset + sizeof event] : "";
      handle_event(event.mask, path);
    }
  }
}

void Watcher::handle_event(std::uint32_t mask, const fs::path& path) {
  if ((mask & (IN_MODIFY | IN_CREATE)) != 0) {
    // Setting only the modification time also raises IN_MODIFY, with no close to follow. A write sets both timestamps.
    const FileStamp stamp = FileStamp::from_path(path);
    if ((mask & IN_MODIFY) != 0 ? stamp.modified == stamp.changed : stamp.size == 0) {
      last_writes_.insert_or_assign(path, TimedEvent{WriteEvent::modified});
      return;
    }
  }
  if ((mask & IN_Q_OVERFLOW) != 0) last_writes_.clear();
  const auto last = last_writes_.find(path);
  const bool has_unclosed_write = last != last_writes_.end() && last->second.event == WriteEvent::modified;
  if ((mask & IN_CLOSE_WRITE) != 0) {
    last_writes_.insert_or_assign(path, TimedEvent{WriteEvent::closed});
  } else if ((mask & (IN_ATTRIB | IN_MODIFY)) == 0 || !has_unclosed_write) {
    last_writes_.erase(path);
  }
  wake();
}

void Watcher::set_directories(const std::set<fs::path>& directories) {
  const std::scoped_lock lock(mutex_);
  std::map<int, fs::path> watched;
  for (const fs::path& directory : directories) {
    std::error_code ignored_error;
    const fs::path canonical_path = fs::canonical(directory, ignored_error);
    if (const int watch = ::inotify_add_watch(inotify_descriptor_, canonical_path.c_str(), inotify_event_mask);
        watch >= 0)
      watched[watch] = canonical_path;
  }
  for (const auto& [watch, directory] : directories_) {
    if (!watched.contains(watch)) ::inotify_rm_watch(inotify_descriptor_, watch);
  }
  directories_ = std::move(watched);
  std::erase_if(last_writes_, [](const auto& write) { return write.second.is_expired(); });
}

Watcher::WriteEvent Watcher::get_last_write_event(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  read_events();
  if (last_writes_.empty()) return WriteEvent::none;
  std::error_code ignored_error;
  const auto last = last_writes_.find(fs::canonical(path, ignored_error));
  return last == last_writes_.end() || last->second.is_expired() ? WriteEvent::none : last->second.event;
}

}  // namespace cumod::detail
