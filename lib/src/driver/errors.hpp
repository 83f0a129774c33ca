#pragma once

#include <cuda.h>

#include <atomic>
#include <string>
#include <string_view>

#include <cumod/error.hpp>

namespace cumod::detail {

struct Driver;

ErrorCode classify_result(CUresult result);

/// Returns text such as "CUDA_ERROR_INVALID_VALUE (invalid argument)".
std::string describe_result(CUresult result);

[[noreturn, gnu::cold]] void throw_driver_error(std::string_view call, CUresult result);
[[noreturn, gnu::cold]] void throw_missing_entry_point(std::string_view call, int min_version);
[[noreturn, gnu::cold]] void throw_initialization_error(const Driver& driver, CUresult result);

/// Names a kernel for the message after a fault, which the driver reports asynchronously and without the kernel.
class LaunchLabel {
 public:
  explicit LaunchLabel(std::string text) : text_(std::move(text)) {}
  LaunchLabel(const LaunchLabel&) = delete;
  LaunchLabel& operator=(const LaunchLabel&) = delete;
  ~LaunchLabel();

  const std::string& get_text() const { return text_; }

  void mark_launched() const {
    if (last_.load(std::memory_order_relaxed) != this) last_.store(this, std::memory_order_release);
  }

  /// `stream` identifies the stream of the last launch, which counts as pending until `clear_pending_stream`.
  static void set_pending_stream(const void* stream) {
    if (pending_stream_.load(std::memory_order_relaxed) != stream)
      pending_stream_.store(stream, std::memory_order_relaxed);
  }
  static void clear_pending_stream(const void* stream) {
    if (pending_stream_.load(std::memory_order_relaxed) == stream)
      pending_stream_.store(nullptr, std::memory_order_relaxed);
  }

  /// Returns the text of the last marked label, even if it was destroyed, or "" unless that launch is pending.
  static std::string get_last_text();

 private:
  static inline std::atomic<const LaunchLabel*> last_ = nullptr;
  static inline std::atomic<const void*> pending_stream_ = nullptr;
  std::string text_;
};

}  // namespace cumod::detail
