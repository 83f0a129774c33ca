#pragma once

namespace cumod::detail {

/// Tells a forked child from the process that constructed this object. The child has none of the parent's other
/// threads, so it must not join them or wait for their locks.
class ForkDetector {
 public:
  ForkDetector();

  [[nodiscard]] bool is_forked_child() const noexcept;

 private:
  unsigned initial_fork_count_;
};

}  // namespace cumod::detail
