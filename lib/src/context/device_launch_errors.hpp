#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>

#include "device/launch_wrappers.hpp"

namespace cumod::detail {

/// Collects the failed device-side launches of the modules of one context.
class DeviceLaunchErrorMonitor {
 public:
  struct Record {
    std::string module;
    volatile DeviceLaunchErrors* live;  ///< In pinned memory; null once the module was unloaded.
    const std::atomic<std::size_t>* pending_launch_limit;
    DeviceLaunchErrors last{};
    DeviceLaunchErrors reported{};
  };

  Record& add_record(std::string module, DeviceLaunchErrors* live,
                     const std::atomic<std::size_t>& pending_launch_limit);

  /// Reads the record's pinned memory for the last time. The caller then frees it.
  void retire_record(Record& record);

  /// Throws `child_launch_failed` for failures that were not reported before.
  void report_errors() {
    if (has_records_.load(std::memory_order_relaxed)) report_new_errors();
  }

 private:
  void report_new_errors();

  std::mutex mutex_;
  std::list<Record> records_;
  std::atomic<bool> has_records_ = false;
};

}  // namespace cumod::detail
