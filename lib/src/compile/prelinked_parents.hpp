#pragma once

#include <vector>

#include "compile/request.hpp"
#include "image/select.hpp"

namespace cumod::detail {

/// Replaces each of `units` that was linked with the device runtime ahead of time by a link with the launch wrappers,
/// if `image` contains its relocatable code too. Removes the inputs of those links from `units`.
void relink_prelinked_parents(const ImageState& image, const CompileRequest& request, std::vector<SelectedUnit>& units);

}  // namespace cumod::detail
