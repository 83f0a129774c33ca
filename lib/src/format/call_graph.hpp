#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "format/description.hpp"
#include "format/elf.hpp"

namespace cumod::detail {

/// The device-side launches that the call graph of a linked cubin allows.
struct LaunchGraph {
  /// The kernels whose address device code takes, as ascending indices into `Description::kernels`.
  std::vector<std::size_t> child_indices;
  /// The symbols of the parents that may launch a parent, which includes every recursive kernel.
  std::unordered_set<std::string> nested_parents;
};

/// `description` describes `cubin`. Throws `invalid_image`.
LaunchGraph read_launch_graph(const Elf& cubin, const Description& description);

}  // namespace cumod::detail
