#pragma once

#include <cuda.h>

#include <array>
#include <span>

#include <cumod/argument.hpp>
#include <cumod/description.hpp>
#include <cumod/export.hpp>
#include <cumod/launch.hpp>

namespace cumod {

class Context;

namespace detail {
struct KernelSlot;
}

/// A kernel of one module. Thread-safe.
///
/// A launch is queued in its stream and does not wait. Wrong arguments throw `invalid_argument`, a size past a limit
/// `does_not_fit`, and a stream or buffer of another context `wrong_context`; then nothing runs. The launch of a
/// parent takes a lock, and waits for running kernels if it has to raise `Limit::pending_launches`. A kernel with
/// `KernelInfo::references` throws `invalid_argument` while one is unbound, and `capture` under stream capture.
///
/// A kernel from Triton's metadata takes Python's grid and arguments, and sets the block, the shared memory and the
/// cluster itself. If it has several variants, each launch selects one, and the queries describe the most specialized.
class CUMOD_EXPORT Kernel : public detail::Handle<detail::KernelSlot> {
 public:
  /// Launches the kernel as `launch` describes. `values` are scalars, structs, device pointers, buffers, globals,
  /// textures or surfaces. Nothing is converted: their count, sizes and, for a mangled name, types must match.
  template <class... Values>
  void operator()(const Launch& launch, const Values&... values) const {
    const std::array<detail::Argument, sizeof...(Values)> arguments{detail::to_argument(values)...};
    launch_arguments(launch, arguments);
  }

  /// Launches the kernel with a run-time list of `arguments`, which gets the same checks.
  void operator()(const Launch& launch, const Arguments& arguments) const;

  /// Launches the kernel with `values`, one pointer to each argument as for `cuLaunchKernel`. Only their count and
  /// that none is null are checked. Throws `invalid_argument` for a kernel from Triton's metadata.
  void launch_raw(const Launch& launch, std::span<void* const> values) const;

  /// Returns the parameters and resources of the loaded code.
  [[nodiscard]] KernelInfo info() const;
  /// Returns the `CUfunction`. The module then counts as exposed, as after `Module::native`. Throws
  /// `ambiguous_name` for a Triton kernel with several variants.
  CUfunction native() const;
  /// Returns the context into which the kernel's module is loaded.
  [[nodiscard]] Context context() const;

  /// Returns the maximum number of threads in `Launch::block`.
  [[nodiscard]] int max_block_threads() const;
  /// Returns the maximum of `Launch::shared_bytes`.
  [[nodiscard]] std::size_t max_shared_bytes() const;

  /// Returns the number of blocks of `block_threads` threads and `shared_bytes` that one SM holds, or 0 past a limit.
  /// Throws `invalid_argument` unless `block_threads` is positive.
  int blocks_per_multiprocessor(int block_threads, std::size_t shared_bytes = 0) const;
  /// Returns the block size with the highest occupancy for `shared_bytes` of dynamic shared memory. Throws
  /// `does_not_fit` if `shared_bytes` exceeds `max_shared_bytes()`.
  int best_block_threads(std::size_t shared_bytes = 0) const;
  /// Returns the number of clusters of `launch` that the GPU holds at once. Throws like that launch.
  int active_clusters(const Launch& launch) const;

  /// Sets the preferred shared memory carve-out of the L1 cache to `percent`, or for -1 to the default. Throws
  /// `invalid_argument`.
  void set_carve_out_percent(int percent) const;

 private:
  void launch_arguments(const Launch& launch, std::span<const detail::Argument> arguments) const;
};

/// A kernel whose signature was checked when it was looked up. Calls are checked by the C++ compiler, and arguments
/// convert as in a function call.
template <class Signature>
class TypedKernel;

template <class... Parameters>
class TypedKernel<void(Parameters...)> : public Kernel {
 public:
  TypedKernel() = default;
  /// Wraps `kernel`. Each launch still checks the converted arguments against the kernel's parameters.
  explicit TypedKernel(const Kernel& kernel) : Kernel(kernel) {}

  /// Converts `values` to `Parameters`, and launches the kernel like `Kernel::operator()`.
  template <class... Values>
  requires(sizeof...(Values) == sizeof...(Parameters) && (detail::PassesAs<Values, Parameters> && ...))  //
      void
      operator()(const Launch& launch, const Values&... values) const {
    Kernel::operator()(launch, detail::convert_argument<Parameters>(values)...);
  }
};

}  // namespace cumod
