#pragma once

#include <memory>
#include <thread>

#include "support/file.hpp"

namespace cumod::detail {

/// An exclusive lock on a file, across threads and processes. The owner updates the file's timestamp as a heartbeat, so
/// that waiters can distinguish a long compilation from a stopped process. The lock is released if its owner exits.
class CacheLock {
 public:
  /// Creates the file at `path` if necessary, and blocks until this thread owns it. Returns null on a timeout: the
  /// owner has sent no heartbeat for 5 seconds, or has not finished in 10 minutes. Throws `io`.
  static std::unique_ptr<CacheLock> acquire(const std::filesystem::path& path);

  /// `file` must be locked with `flock`.
  explicit CacheLock(File file);
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;
  ~CacheLock();

  const File& get_file() const { return file_; }

 private:
  File file_;
  std::jthread heartbeat_;
};

/// Returns whether only this user can have written the file. Cached code is executed, so no other file is trusted.
bool is_private(const struct stat& status);

}  // namespace cumod::detail
