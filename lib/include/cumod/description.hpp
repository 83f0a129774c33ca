#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <cumod/dim3.hpp>
#include <cumod/export.hpp>

namespace cumod {

/// The location of one parameter in a kernel's parameter buffer.
struct ParameterInfo {
  std::uint32_t offset = 0;  ///< In bytes, from the start of the buffer.
  std::uint32_t size = 0;    ///< In bytes.

  friend bool operator==(const ParameterInfo&, const ParameterInfo&) = default;
};

/// The description of a kernel in an image. `registers`, `static_shared_bytes`, `launches_children`, `local_bytes`,
/// `references` and the offsets of parameters with an alignment above 16 bytes are final only in a linked cubin. The
/// member functions demangle `symbol` on each call, and neither block nor throw an `Error`.
struct CUMOD_EXPORT KernelInfo {
  std::string symbol;                     ///< The mangled name, as `cuModuleGetFunction` takes it.
  std::vector<ParameterInfo> parameters;  ///< In declaration order.
  int registers = 0;                      ///< The register count per thread; 0 in PTX.
  std::size_t static_shared_bytes = 0;    ///< The size of the `__shared__` variables per block.
  std::uint32_t max_threads = 0;          ///< The maximum block size from `__launch_bounds__`, or 0.
  Dim3 required_block;                    ///< The block size from `.reqntid` or `__block_size__`, if there is one.
  Dim3 required_cluster;                  ///< The cluster size from `__cluster_dims__`, if there is one.
  std::uint32_t max_cluster_blocks = 0;   ///< The maximum number of blocks per cluster, or 0.
  bool needs_cluster = false;             ///< Whether the kernel must be launched with a cluster size.
  bool grid_counts_clusters = false;  ///< Whether the grid size is in clusters: `__block_size__` with a cluster size.
  bool launches_children = false;     ///< Whether the kernel launches kernels through dynamic parallelism.
  /// The local memory per thread for arrays and spills: the cumulative stack size of `ptxas -v`, or with recursion or
  /// indirect calls only the kernel's own stack frame. 0 in PTX.
  std::size_t local_bytes = 0;
  /// The spill stores of `ptxas -v`: the total size that the kernel's spill instructions write, without those of its
  /// callees. Empty if unknown: in PTX, and for a kernel with a stack frame whose compiler did not annotate spills.
  std::optional<std::size_t> spill_store_bytes{};
  /// The spill loads of `ptxas -v`. Empty if `spill_store_bytes` is.
  std::optional<std::size_t> spill_load_bytes{};
  /// The sorted symbols of the texture and surface references that must be bound before a launch. In a cubin from a
  /// linker or with debug information, a kernel that uses one reference of the module lists all of them.
  std::vector<std::string> references{};

  /// Returns the source name, such as "ns::scale<float>".
  [[nodiscard]] std::string name() const;
  /// Returns the source name and the parameter types, such as "ns::scale<float>(float*, int)". Returns only the name if
  /// `symbol` does not encode the types, as with `extern "C"`.
  [[nodiscard]] std::string signature() const;
  /// Returns `name()` and `signature()`, and demangles `symbol` only once.
  [[nodiscard]] std::pair<std::string, std::string> get_name_and_signature() const;
  /// Returns the C++ type of each parameter, or an empty list if `symbol` does not encode the types.
  [[nodiscard]] std::vector<std::string> parameter_types() const;
};

/// The memory space of a global: `__device__`, `__constant__` or `__managed__`.
enum class Space { device, constant, managed };

/// The description of a `__device__`, `__constant__` or `__managed__` variable in an image.
struct CUMOD_EXPORT GlobalInfo {
  std::string symbol;           ///< The mangled name, as `cuModuleGetGlobal` takes it.
  Space space = Space::device;  ///< The memory space.
  std::size_t size_bytes = 0;   ///< The size of the whole variable.

  /// Returns the source name, such as "ns::table". Does not block and throws no `Error`.
  [[nodiscard]] std::string name() const;
};

/// The type of a module-scope reference: `.texref` or `.surfref`.
enum class ReferenceKind { texture, surface };

/// The description of a module-scope texture or surface reference, which `Module::bind_texture` or
/// `Module::bind_surface` binds.
struct CUMOD_EXPORT ReferenceInfo {
  std::string symbol;                           ///< The mangled name, as `cuModuleGetTexRef` takes it.
  ReferenceKind kind = ReferenceKind::texture;  ///< The type of the reference.

  /// Returns the source name, such as "ns::input". Does not block and throws no `Error`.
  [[nodiscard]] std::string name() const;
};

/// Returns `text` with each control character and each byte of invalid UTF-8 written as \xNN. Symbols and source names
/// come from the image unchanged, so escape them before printing them to a terminal. Error messages and image names are
/// already escaped. Does not block and throws no `Error`.
[[nodiscard]] CUMOD_EXPORT std::string escape_unprintable(std::string_view text);

}  // namespace cumod
