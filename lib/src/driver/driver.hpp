#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

#include "driver/entry_points.hpp"
#include "driver/errors.hpp"

namespace cumod::detail {

/// CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER, which the headers of CUDA 12 lack.
inline constexpr auto needs_newer_driver = static_cast<CUresult>(36);

/// One function of the driver. It is unbound if the driver is too old for it, and in a forked child.
template <class Pointer>
class EntryPoint;

template <class... Parameters>
class EntryPoint<CUresult (*)(Parameters...)> {
 public:
  EntryPoint(const char* name, int min_version) : name_(name), min_version_(min_version) {}

  /// Calls the function, and throws an `Error` if it fails.
  void operator()(Parameters... arguments) const { check(call_unchecked(arguments...)); }

  CUresult call_unchecked(Parameters... arguments) const noexcept {
    return function_ != nullptr ? function_(arguments...) : needs_newer_driver;
  }

  void check(CUresult result) const {
    if (result == CUDA_SUCCESS) [[likely]] {
      return;
    }
    if (function_ == nullptr) throw_missing_entry_point(name_, min_version_);
    throw_driver_error(name_, result);
  }

  bool is_available() const { return function_ != nullptr; }

  void bind(void* address) { function_ = reinterpret_cast<CUresult (*)(Parameters...)>(address); }

 private:
  CUresult (*function_)(Parameters...) = nullptr;
  const char* name_;
  int min_version_;
};

struct Driver {
  int version = 0;  ///< 12040 for CUDA 12.4.

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define CUMOD_DECLARE(name, min_version) EntryPoint<PFN_##name##_v##min_version> name{#name, min_version};
  CUMOD_ENTRY_POINTS(CUMOD_DECLARE)
#undef CUMOD_DECLARE
};

/// Returns the driver, which it opens and initializes on first use. Throws `no_driver` or `no_device`.
const Driver& cuda();

/// Returns whether this process was forked from one that had used the driver.
bool is_in_forked_child();

/// Returns "12.4" for 12040.
std::string format_version(int version);

/// Calls an entry point whose first parameter receives a `T`, and returns that.
template <class T, class... Parameters, class... Arguments>
T call_for_result(const EntryPoint<CUresult (*)(T*, Parameters...)>& entry_point, Arguments... arguments) {
  T result{};
  entry_point(&result, arguments...);
  return result;
}

}  // namespace cumod::detail
