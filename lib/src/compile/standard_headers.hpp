#pragma once

#include <string>
#include <vector>

namespace cumod::detail {

/// An in-memory replacement for a header of the C or C++ standard library, which NVRTC does not have.
struct StandardHeader {
  std::string name;
  std::string text;
};

/// Returns headers that forward to the toolkit's `cuda/std` and to NVRTC's built-in functions.
const std::vector<StandardHeader>& get_standard_headers();

}  // namespace cumod::detail
