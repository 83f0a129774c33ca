#pragma once

#include "bench/measure.hpp"

namespace bench {

/// modules/tests/bulk.cu for this GPU, with `stamp` as the initial value of its global.
std::string make_bulk_cubin(const cumod::Context& gpu, int stamp);

}  // namespace bench
