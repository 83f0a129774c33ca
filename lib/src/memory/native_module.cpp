#include "memory/native_module.hpp"

namespace cumod::detail {

std::uint64_t generate_unique_id() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

void NativeModule::mark_exposed() const {
  usage_.is_exposed = true;
  constant_bank_.add_external_range({0, ~std::uint64_t{0}});
}

void NativeModule::allocate_constant_staging() const {
  constant_staging_.get([&] {
    const RelaxedCaptureContextScope scope(*context_);
    return context_->call_with_memory_retry([] { return call_for_result(cuda().cuMemAlloc, constant_staging_bytes); });
  });
}

}  // namespace cumod::detail
