#include <cumod/statistics.hpp>

#include "compile/counters.hpp"

namespace cumod {

CompileStatistics get_compile_statistics() {
  const detail::CompileCounters& counters = detail::get_compile_counters();
  return {counters.cache_hit_count, counters.nvrtc_count, counters.ptxas_count, counters.link_count,
          counters.precompiled_header_hit_count};
}

}  // namespace cumod
