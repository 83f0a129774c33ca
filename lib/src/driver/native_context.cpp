#include "driver/native_context.hpp"

#include "support/error.hpp"

namespace cumod::detail {

NativeContext::NativeContext(CUcontext handle, std::string name, const NativeContext* parent)
    : handle_(handle), root_(parent != nullptr ? parent : this), name_(std::move(name)) {
  driver_.cuCtxGetId(handle, &id_);
}

void NativeContext::throw_context_lost() const {
  if (detached_) throw_error(ErrorCode::context_lost, "Cannot use {}: it was detached.", name_);
  unsigned long long id = 0;
  const CUresult result = driver_.cuCtxGetId.call_unchecked(root_->handle_, &id);
  if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED && result != CUDA_ERROR_INVALID_CONTEXT)
    driver_.cuCtxGetId.check(result);
  throw_error(
      ErrorCode::context_lost,
      "Cannot use {}: other code reset it, as cudaDeviceReset does, and its modules and memory are gone. Get the "
      "context again and load them anew.",
      name_);
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = cuda().cuStreamIsCapturing.call_unchecked(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  cuda().cuStreamIsCapturing.check(result);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace cumod::detail
