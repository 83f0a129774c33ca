#include <cumod/graph.hpp>

#include "api/access.hpp"
#include "batch/captured_graph.hpp"

namespace cumod {

CUgraph Graph::native() const { return detail::Access::get_state(*this).expose(); }

}  // namespace cumod
