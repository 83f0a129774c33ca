#include "driver/errors.hpp"

#include <algorithm>
#include <array>

#include "driver/driver.hpp"
#include "support/error.hpp"
#include "support/locked_singleton.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

bool is_fault(CUresult result) {
  // CUDA_ERROR_CONTAINED and CUDA_ERROR_TENSOR_MEMORY_LEAK, which the headers of CUDA 12.4 lack.
  constexpr std::array newer_faults{226, 721};
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_ECC_UNCORRECTABLE: return true;
    default: return std::ranges::count(newer_faults, static_cast<int>(result)) != 0;
  }
}

std::string describe_result(const Driver& driver, CUresult result) {
  const char* name = nullptr;
  const char* description = nullptr;
  driver.cuGetErrorName.call_unchecked(result, &name);
  driver.cuGetErrorString.call_unchecked(result, &description);
  if (name == nullptr || description == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{} ({})", name, description);
}

struct LastUnloadedKernel {
  std::string text;
};

}  // namespace

ErrorCode classify_result(CUresult result) {
  if (is_fault(result)) return ErrorCode::context_lost;
  if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
    return ErrorCode::capture;
  }
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return ErrorCode::out_of_memory;
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_DEINITIALIZED: return ErrorCode::context_lost;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE: return ErrorCode::does_not_fit;
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_INVALID_SOURCE: return ErrorCode::invalid_image;
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION: return ErrorCode::incompatible_image;
    case CUDA_ERROR_INVALID_PTX: return ErrorCode::compile_failed;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_UNSUPPORTED_LIMIT:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: return ErrorCode::unsupported;
    default: return ErrorCode::driver;
  }
}

std::string describe_result(CUresult result) { return describe_result(cuda(), result); }

void throw_driver_error(std::string_view call, CUresult result) {
  if (!is_fault(result))
    throw Error(classify_result(result), fmt::format("{} failed: {}.", call, describe_result(result)), result);
  const std::string last = LaunchLabel::get_last_text();
  throw Error(
      ErrorCode::context_lost,
      fmt::format(
          "A kernel faulted: {}. {}Every context of this process is lost, and only a new process can use "
          "the GPU again. compute-sanitizer finds the faulting line.",
          describe_result(result),
          last.empty()
              ? ""
              : fmt::format(
                    "The driver does not say which; the last launch through cumod, not yet synchronized, was {}. ",
                    last)),
      result);
}

void throw_missing_entry_point(std::string_view call, int min_version) {
  if (is_in_forked_child()) {
    throw_error(
        ErrorCode::context_lost,
        "This process was forked after its parent had used the GPU, and the driver does not survive that. Fork before "
        "the first use of a Context, device_count included, or start a new program.");
  }
  throw_error(ErrorCode::unsupported,
              "{} needs a driver for CUDA {}, but this one supports CUDA {}. Update the driver.", call,
              format_version(min_version), format_version(cuda().version));
}

void throw_initialization_error(const Driver& driver, CUresult result) {
  if (result == CUDA_ERROR_NO_DEVICE) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw Error(ErrorCode::no_device,
                visible != nullptr
                    ? fmt::format("The driver sees no GPU. CUDA_VISIBLE_DEVICES is \"{}\"; unset it to see them all.",
                                  escape_string(visible))
                    : "The driver sees no GPU. Check nvidia-smi, and that a container has access to the GPU.",
                result);
  }
  throw Error(ErrorCode::no_driver,
              fmt::format("The NVIDIA driver (CUDA {}) did not start: {}. Check nvidia-smi; after an update of the "
                          "driver, restart the machine.",
                          format_version(driver.version), describe_result(driver, result)),
              result);
}

LaunchLabel::~LaunchLabel() {
  if (is_in_forked_child()) return;
  const LockedSingleton<LastUnloadedKernel> unloaded;
  const LaunchLabel* expected = this;
  if (last_.compare_exchange_strong(expected, nullptr)) unloaded->text.swap(text_);
}

std::string LaunchLabel::get_last_text() {
  if (pending_stream_.load(std::memory_order_relaxed) == nullptr) return "";
  const LockedSingleton<LastUnloadedKernel> unloaded;
  const LaunchLabel* label = last_.load(std::memory_order_acquire);
  return label != nullptr ? label->text_ : unloaded->text;
}

}  // namespace cumod::detail
