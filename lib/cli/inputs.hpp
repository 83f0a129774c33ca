#pragma once

#include <fmt/format.h>

#include <new>

#include "commands.hpp"

namespace cumod::tool {

/// Returns `inputs` with each directory replaced by its module files. Throws `not_found` for a directory without any.
Paths expand_directories(const Paths& inputs);

/// Returns the primary context of `device`. An error message also suggests `--arch`.
Context get_primary_context(int device);

/// Opens `file` and returns `process(image)`. Converts `std::bad_alloc` to an `out_of_memory` error that names `file`.
template <class Process>
auto process_file(const std::filesystem::path& file, Process process) {
  try {
    return process(Image::open(file));
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("Out of host memory while processing {}.", escape_unprintable(file.native())));
  }
}

}  // namespace cumod::tool
