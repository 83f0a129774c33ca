#include "driver/driver.hpp"

#include <pthread.h>

#include <atomic>

#include "support/error.hpp"
#include "support/fork_detector.hpp"
#include "support/log.hpp"
#include "support/shared_library.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr int min_driver_version = 12000;

/// Null until the driver is initialized.
std::atomic<const ForkDetector*> driver_fork_detector = nullptr;

Driver open_driver() {
  const auto library = SharedLibrary::open("libcuda.so.1");
  if (!library) {
    throw_error(
        ErrorCode::no_driver,
        "The NVIDIA driver is not installed ({}). Install it, or give the container access to the GPU. Images can be "
        "read and compiled without it.",
        escape_string(::dlerror()));
  }
  Driver driver;
  PFN_cuDriverGetVersion_v2020 get_version = nullptr;
  PFN_cuGetProcAddress_v12000 get_address = nullptr;
  if (!library->find("cuDriverGetVersion", get_version) || get_version(&driver.version) != CUDA_SUCCESS) {
    throw_error(
        ErrorCode::no_driver,
        "The libcuda.so.1 that was found is the toolkit's stub, not the NVIDIA driver. Install the driver, and take "
        "the stubs directory out of LD_LIBRARY_PATH.");
  }
  if (driver.version < min_driver_version || !library->find("cuGetProcAddress_v2", get_address)) {
    throw_error(ErrorCode::no_driver, "The NVIDIA driver supports CUDA {}, but cumod needs 12.4. Update the driver.",
                format_version(driver.version));
  }
  const auto find = [&](const char* name, int min_version) -> void* {
    void* address = nullptr;
    return get_address(name, &address, min_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) == CUDA_SUCCESS
               ? address
               : nullptr;
  };
#define CUMOD_BIND(name, min_version) driver.name.bind(find(#name, min_version));
  CUMOD_ENTRY_POINTS(CUMOD_BIND)
#undef CUMOD_BIND

  if (const CUresult result = driver.cuInit.call_unchecked(0); result != CUDA_SUCCESS)
    throw_initialization_error(driver, result);
  log(LogLevel::debug, "The driver supports CUDA {}.", format_version(driver.version));
  return driver;
}

}  // namespace

const Driver& cuda() {
  static Driver driver = [] {
    Driver opened = open_driver();
    static const ForkDetector fork_detector;
    driver_fork_detector = &fork_detector;
    // The driver's state is invalid in a forked child. With every entry point unbound, calls fail and nothing is freed.
    ::pthread_atfork(nullptr, nullptr, [] { driver = Driver(); });
    return opened;
  }();
  return driver;
}

bool is_in_forked_child() {
  const ForkDetector* detector = driver_fork_detector;
  return detector != nullptr && detector->is_forked_child();
}

std::string format_version(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace cumod::detail
