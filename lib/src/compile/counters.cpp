#include "compile/counters.hpp"

namespace cumod::detail {

CompileCounters& get_compile_counters() {
  static CompileCounters counters;
  return counters;
}

}  // namespace cumod::detail
