#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include <cumod/export.hpp>

namespace cumod {

/// The category of an `Error`.
enum class ErrorCode {
  io,                   ///< A file could not be read or written.
  invalid_image,        ///< The image is malformed, is not device code, or exceeds a documented limit.
  incompatible_image,   ///< The image is valid, but has no code that this GPU and driver can run.
  compile_failed,       ///< The compiler rejected the code; the message contains its log.
  link_failed,          ///< A symbol is unresolved, or the linker rejected its input.
  not_found,            ///< No kernel, global or file of that name.
  ambiguous_name,       ///< The name matches several symbols or files; the message lists them.
  wrong_kind,           ///< The name exists, but as another kind of symbol.
  invalid_argument,     ///< Wrong type, size, count or range, or an empty handle.
  does_not_fit,         ///< The launch exceeds a limit of the kernel or the device. Nothing ran.
  wrong_context,        ///< A stream or resource belongs to a context that cannot be used here.
  out_of_memory,        ///< The device is out of memory, even after dropped resources were released.
  child_launch_failed,  ///< Device-side launches of a parent kernel failed.
  plugin_refused,       ///< A plugin violates its contract or a handle in use, or its hook threw.
  not_loaded,           ///< The plugin was not preloaded, and loading on first use is off.
  capture,              ///< The call is not possible during stream capture.
  context_lost,         ///< A kernel faulted or the context was destroyed. Its handles stay invalid.
  no_driver,            ///< `libcuda.so.1` is missing or too old.
  no_device,            ///< The device ordinal does not exist.
  unsupported,          ///< This GPU, driver or toolkit lacks the feature.
  driver,               ///< Any other failure of a driver call.
};

/// The only exception type of cumod. The message names the object, the cause and the fix.
class CUMOD_EXPORT Error : public std::runtime_error {
 public:
  /// `message` becomes `what()`. `driver_result` is the `CUresult` of a failed driver call.
  Error(ErrorCode code, const std::string& message, std::optional<int> driver_result = std::nullopt)
      : std::runtime_error(message), code_(code), driver_result_(driver_result) {}

  /// Returns the category of the error.
  ErrorCode code() const noexcept { return code_; }

  /// Returns the `CUresult`, if a driver call failed.
  std::optional<int> driver_result() const noexcept { return driver_result_; }

 private:
  ErrorCode code_;
  std::optional<int> driver_result_;
};

}  // namespace cumod
