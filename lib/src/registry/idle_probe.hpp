#pragma once

#include <map>

#include "context/context_state.hpp"

namespace cumod::detail {

/// Determines, without blocking, whether a swap in a context would wait for the GPU. Requires the transaction lock.
class IdleProbe {
 public:
  /// Returns false while work that was queued through cumod is running in `context`, or in a context that shares its
  /// memory. `is_exposed` means that the application has an address or a native handle of the plugin; then the
  /// application's own streams are queried too.
  [[nodiscard]] bool is_idle(ContextState& context, bool is_exposed);
  /// Releases the pending fences and their contexts.
  void reset() { pending_fences_.clear(); }

 private:
  struct PendingFence {
    std::shared_ptr<ContextState> context;
    Fence fence;
  };

  bool is_context_idle(ContextState& context);

  /// Context-wide fences that had not completed at the last query.
  std::map<const ContextState*, PendingFence> pending_fences_;
};

}  // namespace cumod::detail
