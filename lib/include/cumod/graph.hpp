#pragma once

#include <cuda.h>

#include <cumod/export.hpp>
#include <cumod/handle.hpp>

namespace cumod {

namespace detail {
class CapturedGraph;
}

/// Work of the application that `Context::capture` recorded, for `Batch::launch`. It is immutable and thread-safe.
class CUMOD_EXPORT Graph : public detail::Handle<const detail::CapturedGraph> {
 public:
  /// Returns the `CUgraph`, which is valid while a handle exists and must not be modified.
  [[nodiscard]] CUgraph native() const;
};

}  // namespace cumod
