#pragma once

#include <array>

#include "device/transfer.hpp"
#include "driver/driver.hpp"

namespace cumod::detail {

/// The kernels of lib/device/transfer.cu in one context. They are loaded along with its first module, because a load
/// waits for running kernels and a batch must not.
struct TransferKernels {
  CUmodule module = nullptr;  ///< Null if this GPU or driver cannot run them.
  std::array<CUfunction, copy_kernel_count> copy{};
  CUfunction fill = nullptr;
  CUfunction gather = nullptr;
  CUfunction test_condition = nullptr;

  /// Launches a kernel that has no effect.
  void launch_empty_kernel(CUstream stream) const {
    FillDescriptor empty_fill{};
    void* parameter = &empty_fill;
    cuda().cuLaunchKernel(fill, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr);
  }
};

}  // namespace cumod::detail
