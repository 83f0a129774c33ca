#include "context/device_launch_errors.hpp"

#include <utility>

#include "support/error.hpp"

namespace cumod::detail {
namespace {

std::string describe_launch_error(int cause) {
  switch (cause) {
    case 1: return "cudaErrorInvalidValue: its shared memory, grid or stream is out of range";
    case 2: return "cudaErrorMemoryAllocation: the device runtime is out of memory";
    case 9: return "cudaErrorInvalidConfiguration: its grid, block or shared memory is empty or past a limit";
    case 65: return "cudaErrorLaunchMaxDepthExceeded: launches are nested too deeply";
    case 69: return "cudaErrorLaunchPendingCountExceeded: too many are pending; state the count in Launch::children";
    case 98: return "cudaErrorInvalidDeviceFunction: the child is not a kernel of this module";
    case 400: return "cudaErrorInvalidResourceHandle: its stream is not valid in this grid";
    case 701: return "cudaErrorLaunchOutOfResources: its block needs more registers or shared memory than there are";
    default: return fmt::format("cudaError_t {}", cause);
  }
}

void read_counters(DeviceLaunchErrorMonitor::Record& record) {
  if (record.live == nullptr) return;
  record.last.dropped_count = record.live->dropped_count;
  record.last.error_count = record.live->error_count;
  std::atomic_signal_fence(std::memory_order_acquire);
  record.last.last_error = record.live->last_error;
}

bool is_finished(const DeviceLaunchErrorMonitor::Record& record) {
  return record.live == nullptr && record.last.error_count == record.reported.error_count &&
         record.last.dropped_count == record.reported.dropped_count;
}

std::string format_failure(const DeviceLaunchErrorMonitor::Record& record, unsigned count, std::string_view cause) {
  return fmt::format("The device refused {} child launch{} in {} ({}). ", count, count == 1 ? "" : "es", record.module,
                     cause);
}

/// At most the dropped launches and those that held the slots would have been pending at once.
std::string describe_dropped_launches(std::size_t dropped_count, std::size_t limit) {
  return fmt::format(
      "cudaErrorLaunchPendingCountExceeded: none of the {} pending launch slots became free in time; set "
      "Launch::children = {}, plus any launches that the refused children would have made",
      limit, limit + dropped_count);
}

}  // namespace

DeviceLaunchErrorMonitor::Record& DeviceLaunchErrorMonitor::add_record(
    std::string module, DeviceLaunchErrors* live, const std::atomic<std::size_t>& pending_launch_limit) {
  const std::scoped_lock lock(mutex_);
  has_records_ = true;
  return records_.emplace_back(Record{std::move(module), live, &pending_launch_limit});
}

void DeviceLaunchErrorMonitor::retire_record(Record& record) {
  const std::scoped_lock lock(mutex_);
  read_counters(record);
  record.live = nullptr;
  records_.remove_if(is_finished);
}

void DeviceLaunchErrorMonitor::report_new_errors() {
  const std::scoped_lock lock(mutex_);
  std::string message;
  for (Record& record : records_) {
    read_counters(record);
    const DeviceLaunchErrors reported = std::exchange(record.reported, record.last);
    if (const unsigned count = record.last.error_count - reported.error_count; count != 0)
      message += format_failure(record, count, describe_launch_error(record.last.last_error));
    if (const unsigned count = record.last.dropped_count - reported.dropped_count; count != 0) {
      message += format_failure(record, count, describe_dropped_launches(count, *record.pending_launch_limit));
      if (record.live != nullptr) record.live->report_count = record.live->report_count + 1;
    }
  }
  records_.remove_if(is_finished);
  if (!message.empty())
    throw_error(ErrorCode::child_launch_failed, "{}Refused children did not run; the context still works.", message);
}

}  // namespace cumod::detail
