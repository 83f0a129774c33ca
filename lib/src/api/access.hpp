#pragma once

#include <utility>

#include "support/error.hpp"

namespace cumod::detail {

/// Converts between a public handle and its private `state_`.
struct Access {
  template <class Handle, class State>
  static Handle wrap(State&& state, Handle handle = {}) {
    handle.state_ = std::forward<State>(state);
    return handle;
  }

  /// The result is null for an empty handle.
  template <class Handle>
  static const auto& get_pointer(const Handle& handle) {
    return handle.state_;
  }

  template <class Handle>
  static auto& get_state(const Handle& handle) {
    if (!handle.state_) [[unlikely]] {
      throw_error(ErrorCode::invalid_argument, "The handle is empty: it was never assigned, or it was moved from.");
    }
    return *handle.state_;
  }
};

}  // namespace cumod::detail
