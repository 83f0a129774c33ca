#pragma once

#include <string_view>

namespace cumod::detail {

/// An NVTX range in the domain "cumod", for the lifetime of this object. Without a profiler it formats nothing.
class TraceRange {
 public:
  /// The range is named `action`, followed by `subject` if that is not empty.
  explicit TraceRange(const char* action, std::string_view subject = {});
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace cumod::detail
