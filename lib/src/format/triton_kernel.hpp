#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/description.hpp"

namespace cumod::detail {

namespace limits {
inline constexpr std::size_t triton_arguments = 1024;
inline constexpr std::size_t triton_variants = 4096;
inline constexpr std::size_t triton_name_bytes = 4096;
inline constexpr std::size_t json_values = 1 << 20;
}  // namespace limits

inline constexpr std::size_t max_tensor_rank = 5;

/// A scalar type of Triton.
struct TritonElement {
  /// MLIR's integers are signless, so a signature from Triton's cache does not tell `i32` from `u32`.
  enum class Category { signed_integer, unsigned_integer, signless_integer, floating_point };

  std::string_view name;       ///< As in a Python signature.
  std::string_view mlir_name;  ///< As in the `tt.func` line.
  Category category;
  unsigned bit_count;

  std::uint32_t get_size_bytes() const { return (bit_count + 7) / 8; }
  bool is_integer() const { return category != Category::floating_point; }
};

/// How to encode the tensor map of one descriptor argument: an entry of `tensordesc_meta`.
struct TritonTensorMap {
  unsigned data_type = 0;  ///< A `CUtensorMapDataType`.
  unsigned element_bytes = 0;
  unsigned swizzle = 0;                  ///< A `CUtensorMapSwizzle`.
  std::vector<std::uint32_t> box_shape;  ///< Outermost first.
  bool is_fp4_padded = false;

  friend bool operator==(const TritonTensorMap&, const TritonTensorMap&) = default;
};

/// One argument that the caller passes.
struct TritonArgument {
  enum class Kind {
    scalar,
    pointer,
    descriptor,
    tensor_map,  ///< A `CUtensorMap` by value, as in Triton 3.3.
    one,         ///< An integer that Triton removed because it was 1.
    none,        ///< An argument that Triton removed because it was `None`.
  };

  std::string name;  ///< Empty if the signature has no names.
  Kind kind = Kind::scalar;
  const TritonElement* element = nullptr;  ///< The type of a scalar, or the element type of a pointer or descriptor.
  std::uint32_t divisibility = 1;          ///< The power of two that the code assumes the value to be a multiple of.
  std::uint32_t rank = 0;                  ///< Of a descriptor.

  bool is_integer() const { return kind == Kind::one || (kind == Kind::scalar && element->is_integer()); }
  /// Returns the type as Python spells it, such as "*fp16", or "1" or "None".
  std::string format_type() const;
  /// Returns the name, the type and the assumption, such as "count: i32 (multiple of 16)".
  std::string format() const;

  friend bool operator==(const TritonArgument&, const TritonArgument&) = default;
};

/// Everything that a launch of one compiled variant of a Triton function needs besides its cubin.
struct TritonKernel {
  std::string symbol;
  std::string version;    ///< Such as "3.6.0".
  int minor_version = 0;  ///< The major version is 3.
  int sm = 0;
  std::uint32_t block_threads = 0;
  std::uint32_t shared_bytes = 0;
  std::array<std::uint32_t, 3> cluster{1, 1, 1};  ///< The blocks of one program.
  bool is_cooperative = false;
  bool is_dependent = false;
  std::uint32_t scratch_bytes = 0;  ///< For each block.
  std::uint32_t scratch_alignment = 1;
  std::uint32_t scratch_pointer_count = 1;  ///< The hidden parameters: global scratch, then profile scratch.
  /// One for each descriptor argument, or none if Triton lowered the descriptors to pointers.
  std::vector<TritonTensorMap> tensor_maps;

  std::vector<TritonArgument> arguments;
  bool is_exported = false;                      ///< If not, the removed arguments and `constants` are unknown.
  std::map<std::string, std::string> constants;  ///< The `constexpr` arguments.
  std::map<std::string, std::string> options;    ///< `num_warps`, `num_ctas` and `num_stages`.

  std::string format_arguments() const;
  /// Returns whether `next` has the same constants, and accepts every argument list that this variant accepts.
  bool is_replaceable_by(const TritonKernel& next) const;

  std::uint32_t get_cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
  /// Returns the number of `i1` parameters of a descriptor that is lowered to a pointer: NaN padding, tf32 rounding.
  std::uint32_t get_descriptor_flag_count() const { return minor_version >= 7 ? 2 : minor_version >= 5 ? 1 : 0; }
  /// Returns whether the shape parameters of an fp4 descriptor count the doubled innermost extent.
  bool passes_padded_shape() const { return minor_version == 5 || minor_version == 6; }

  friend bool operator==(const TritonKernel&, const TritonKernel&) = default;
};

/// Throws `invalid_image` unless `cubin` has the one kernel that `kernel` describes, with its target, block size,
/// cluster size and parameter sizes.
void validate_triton_kernel(const TritonKernel& kernel, const Description& cubin);

}  // namespace cumod::detail
