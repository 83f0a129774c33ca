#pragma once

#include <cuda.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cumod/export.hpp>
#include <cumod/global.hpp>
#include <cumod/image.hpp>
#include <cumod/kernel.hpp>
#include <cumod/texture.hpp>

namespace cumod {

namespace detail {
class ModuleState;
}

/// An image that is loaded in one context, with its own copy of every global. Thread-safe. Its kernels and globals
/// share ownership of it. Destroying the last handle does not block: `cuModuleUnload` is deferred until running kernels
/// have completed.
///
/// A `name` is a source name (`ns::scale<float>`), a signature (`fill(int*, int)`) or a symbol. For a Triton kernel
/// it may select constants (`matmul<BLOCK=64, num_warps=8>`). Look-ups throw `not_found`, `ambiguous_name` or
/// `wrong_kind`. The first look-up of a kernel or global may block until the context's running kernels have completed,
/// because the driver loads code lazily. In an image of several units, the first look-up in a unit also compiles and
/// loads that unit, and throws like `Context::load`.
class CUMOD_EXPORT Module : public detail::Handle<detail::ModuleState> {
 public:
  /// Looks up the kernel `name`.
  Kernel kernel(std::string_view name) const { return find_kernel(name, std::nullopt); }

  /// Looks up the kernel `name` with the function type `Signature`, such as `void(float*, int)`, which also selects
  /// among overloads. Throws `invalid_argument` if the kernel's parameters do not match.
  template <class Signature>
  TypedKernel<Signature> kernel(std::string_view name) const {
    return TypedKernel<Signature>(find_kernel(name, detail::SignatureTypes<Signature>::value));
  }

  /// Looks up the global `name` as a `T`, by default an array of bytes. Throws `invalid_argument` unless the variable
  /// has the size of `T`, or for an unbounded array a multiple of the element size, and a compatible type if that is
  /// known.
  template <class T = std::byte[]>
  Global<T> global(std::string_view name) const {
    return Global<T>(find_global(name, detail::get_global_type<T>()));
  }

  /// Binds the module-scope texture reference `name` to the array and the sampling of `texture`, for the launches and
  /// batch submissions that follow. The module keeps `texture` alive until the reference is bound again. Blocks and
  /// throws like a look-up. Throws `wrong_context` if `texture` belongs to another context, and `unsupported` if the
  /// driver lacks the deprecated reference API.
  void bind_texture(std::string_view name, const Texture& texture) const;
  /// Binds the module-scope surface reference `name` to `surface`, like `bind_texture`.
  void bind_surface(std::string_view name, const Surface& surface) const;

  /// Loads every unit, and returns a handle to each of their kernels. Blocks and throws like a first look-up.
  std::vector<Kernel> load_kernels() const;

  /// Returns the code that the driver loaded, with the final register counts and parameter layouts. Does not block.
  /// Throws `ambiguous_name` if the module has several units.
  [[nodiscard]] Code code() const;

  /// Returns the name of the image; from a temporary `Module`, a copy.
  [[nodiscard]] const std::string& name() const&;
  [[nodiscard]] std::string name() const&& { return name(); }
  /// Returns the `CUmodule`. After this call, unloading the module waits for every stream of the context, and batches
  /// do not coalesce writes across its constants. Does not block. Throws `ambiguous_name` if the module has several
  /// units.
  CUmodule native() const;
  /// Returns the context that the module is loaded in.
  [[nodiscard]] Context context() const;

 private:
  Kernel find_kernel(std::string_view name, std::optional<std::span<const detail::ArgumentType>> signature) const;
  Memory find_global(std::string_view name, detail::GlobalType type) const;
};

}  // namespace cumod
