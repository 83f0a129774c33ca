#pragma once

#include <memory>

namespace cumod::detail {

struct Access;
struct Argument;

/// The base of all handles. A handle is cheap to copy, shares ownership of its object, and is empty until assigned.
/// Using an empty handle throws `invalid_argument`.
template <class State>
class Handle {
 public:
  /// Returns whether the handle is not empty.
  explicit operator bool() const noexcept { return state_ != nullptr; }

 private:
  friend struct Access;
  template <class T>
  friend Argument to_argument(const T& value);

  std::shared_ptr<State> state_;
};

}  // namespace cumod::detail
