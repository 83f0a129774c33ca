#pragma once

#include <cuda.h>

#include <memory>
#include <vector>

namespace cumod::detail {

using RetainedObjects = std::vector<std::shared_ptr<const void>>;

/// Makes `graph`, its clones and its executables own `object`, through a `CUuserObject`.
void retain_in_graph(CUgraph graph, std::shared_ptr<const void> object);

/// Makes the graph that `stream` is being captured into own `object`.
void retain_in_captured_graph(CUstream stream, std::shared_ptr<const void> object);

/// While it exists, `retain_in_captured_graph` appends to `objects` for the capture of `stream`. The driver releases a
/// user object asynchronously, possibly after the application's last call of cumod, which would leak it.
class RetainRedirection {
 public:
  RetainRedirection(CUstream stream, RetainedObjects& objects);
  RetainRedirection(const RetainRedirection&) = delete;
  RetainRedirection& operator=(const RetainRedirection&) = delete;
  ~RetainRedirection();

 private:
  cuuint64_t capture_id_ = 0;
};

/// Destroys the objects that destroyed graphs have released.
void collect_user_objects() noexcept;

}  // namespace cumod::detail
