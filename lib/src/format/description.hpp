#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <cumod/description.hpp>
#include <cumod/target.hpp>

#include "format/type_table.hpp"

namespace cumod::detail {

/// Pairs of a canonical NVRTC name expression and its symbol. The expression may differ from the demangled name.
using Aliases = std::vector<std::pair<std::string, std::string>>;

/// The result of parsing one cubin or PTX text.
struct Description {
  Target target;
  bool relocatable = false;
  bool dynamic_parallelism = false;
  bool has_launch_wrappers = false;  ///< Linked with lib/device/launch_wrappers.cu.
  bool has_dwarf = false;
  std::vector<KernelInfo> kernels;
  std::vector<GlobalInfo> globals;
  std::vector<ReferenceInfo> references;
  std::vector<std::string> functions;         ///< Symbols of `__device__` functions.
  std::vector<std::string> shared_variables;  ///< Symbols of `__shared__` variables.
  std::vector<std::string> imports;           ///< Undefined symbols that a linker must resolve.

  std::vector<std::string> exports;                           ///< The strong definitions of relocatable code and PTX.
  std::unordered_map<std::string, std::size_t> initializers;  ///< PTX only: initializer hashes by symbol.
  std::shared_ptr<const TypeTable> scalar_types;              ///< PTX only: of its globals and unmangled kernels.
  std::string ptx_version;
  Aliases aliases;

  /// Returns whether there is no kernel and no global.
  bool empty() const { return kernels.empty() && globals.empty(); }

  /// Records the undefined `symbol`, unless the driver defines it.
  void add_import(std::string_view symbol);
};

/// Throws `invalid_image` for a kernel parameter that is a texture, surface or sampler reference.
[[noreturn]] void throw_reference_parameter();

/// Returns whether libcudadevrt.a defines `symbol`.
bool is_device_runtime_import(std::string_view symbol);

/// Returns whether the compiler, the device runtime or cumod generated `symbol`.
bool is_internal_symbol(std::string_view symbol);

}  // namespace cumod::detail
