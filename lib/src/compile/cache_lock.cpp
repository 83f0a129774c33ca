#include "compile/cache_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <condition_variable>

#include "support/error.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto heartbeat_interval = 500ms;
constexpr auto heartbeat_timeout = 5s;
constexpr auto total_timeout = 10min;
constexpr auto max_poll_interval = 16ms;

void send_heartbeats(const std::stop_token& stop, int descriptor) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, heartbeat_interval, [&] { return stop.stop_requested(); }))
    ::futimens(descriptor, nullptr);
}

/// Returns false on a timeout. `flock` has no timed form, so this polls.
bool wait_for_lock(const File& file, const std::filesystem::path& path) {
  const Clock::time_point start = Clock::now();
  Clock::time_point last_heartbeat = start;
  FileStamp last_stamp(file.get_status());
  for (auto interval = 1ms; ::flock(file.get_descriptor(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK && errno != EINTR)
      throw_error(ErrorCode::io, "Cannot lock {}.", escape_string(path.native()));
    const Clock::time_point now = Clock::now();
    if (const FileStamp stamp(file.get_status()); std::exchange(last_stamp, stamp) != stamp) last_heartbeat = now;
    if (now - last_heartbeat > heartbeat_timeout || now - start > total_timeout) return false;
    std::this_thread::sleep_for(interval);
    interval = std::min(2 * interval, max_poll_interval);
  }
  return true;
}

}  // namespace

bool is_private(const struct stat& status) {
  return status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::unique_ptr<CacheLock> CacheLock::acquire(const std::filesystem::path& path) {
  while (true) {
    File file = File::open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    const struct stat opened = file.get_status();
    if (!is_private(opened))
      throw_error(ErrorCode::io, "Cannot lock {}: it is not private.", escape_string(path.native()));
    if (!wait_for_lock(file, path)) return nullptr;
    // The previous owner may have renamed or deleted the file.
    struct stat named {};
    if (::lstat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino)
      return std::make_unique<CacheLock>(std::move(file));
  }
}

CacheLock::CacheLock(File file) : file_(std::move(file)) {
  try {
    heartbeat_ = std::jthread(send_heartbeats, file_.get_descriptor());
  } catch (const std::system_error& error) {
    log(LogLevel::info, "Cannot start a heartbeat thread, so other processes may repeat a compilation: {}",
        error.what());
  }
}

CacheLock::~CacheLock() {
  ::flock(file_.get_descriptor(), LOCK_UN);  // A child forked meanwhile would keep the lock otherwise.
}

}  // namespace cumod::detail
