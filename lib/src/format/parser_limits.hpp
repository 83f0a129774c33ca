#pragma once

#include <cstddef>

namespace cumod::detail::limits {

// Each limit is far above the values in the toolkit's libraries. docs/errors-and-limits.md lists them for users.
inline constexpr std::size_t code_bytes = std::size_t{512} << 20U;
inline constexpr std::size_t file_bytes = std::size_t{4} << 30U;
inline constexpr std::size_t uncompressed_bytes = std::size_t{64} << 30U;
inline constexpr std::size_t identification_bytes = 64 << 10;  ///< The prefix that identifies a large text file.
inline constexpr std::size_t entries = 1 << 20;
inline constexpr std::size_t sections = 1 << 20;
inline constexpr std::size_t symbols = 1 << 21;
inline constexpr std::size_t call_graph_edges = 1 << 26;      ///< Summed over the kernels of a PTX module.
inline constexpr std::size_t reference_use_bytes = 64 << 20;  ///< Of names, summed over the uses in all kernels.
inline constexpr std::size_t name_bytes = 1 << 18;
inline constexpr std::size_t demangled_bytes = 1 << 17;
inline constexpr std::size_t parameter_bytes = 32764;

}  // namespace cumod::detail::limits
