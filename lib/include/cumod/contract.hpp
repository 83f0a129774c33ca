#pragma once

#include <string>
#include <vector>

#include <cumod/argument.hpp>
#include <cumod/global.hpp>
#include <cumod/image.hpp>

namespace cumod {

namespace detail {

/// The content of a `Contract`.
struct Requirements {
  struct Kernel {
    std::string name;
    std::vector<ArgumentType> signature;  ///< A copy: the shared library that named the types may be closed.
  };
  struct Global {
    std::string name;
    GlobalType type;
  };

  std::vector<Kernel> kernels;
  std::vector<Global> globals;
  std::vector<std::shared_ptr<const CodeState>> reference_units;
};

}  // namespace detail

/// The kernels and globals that a plugin must define, for `Registry::require`, `check` and `fitting`:
/// `Contract().kernel<void(float*, int)>("apply").global<float>("gain")`. Building a contract checks nothing. The
/// registry matches names and types as `Module::kernel` and `Module::global` do, and rejects a reload that changes the
/// layout of a required symbol.
class CUMOD_EXPORT Contract {
 public:
  /// Returns a contract that requires every kernel of `reference`, with the same parameter layout, and the same layout
  /// of each global of `reference` that the plugin defines. It uses the code for `target`, by default the newest
  /// architecture in `reference`. Blocks to compile source, and throws like `compile`.
  static Contract from_image(const Image& reference, std::optional<Target> target = std::nullopt);

  /// Requires a kernel `name` whose parameters match `Signature`. Returns this contract.
  template <class Signature>
  Contract& kernel(std::string name) {
    const auto& types = detail::SignatureTypes<Signature>::value;
    requirements_.kernels.push_back({std::move(name), {types.begin(), types.end()}});
    return *this;
  }

  /// Requires a global `name` whose type matches `T`. Returns this contract.
  template <class T>
  Contract& global(std::string name) {
    requirements_.globals.push_back({std::move(name), detail::get_global_type<T>()});
    return *this;
  }

 private:
  friend class Registry;

  detail::Requirements requirements_;
};

}  // namespace cumod
