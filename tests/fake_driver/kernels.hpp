#pragma once

#include "fake_driver/state.hpp"

namespace fake_driver {

/// The parameter sizes of one of cumod's own kernels, which images do not list; empty for any other symbol.
std::vector<std::size_t> get_internal_parameter_sizes(std::string_view symbol);

/// Has the effect of cumod's transfer kernels and of some kernels of modules/tests. Other kernels do nothing.
void emulate_kernel(const Launched& launch);

}  // namespace fake_driver
