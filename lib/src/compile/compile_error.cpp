#include "compile/compile_error.hpp"

#include "format/target.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

std::string_view get_compile_hint(std::string_view log) {
  if (contains(log, "texture is not a template") || contains(log, "surface is not a template"))
    return "\nCUDA 12 removed texture and surface references. Use texture and surface objects.";
  if (contains(log, "open source file \"cuda/std/")) {
    return "\nThe standard headers forward to the toolkit's cuda/std, which lacks this header. Install the toolkit's "
           "CCCL "
           "headers, or set CUMOD_TOOLKIT to a toolkit that has them.";
  }
  if (contains(log, "open source file")) {
    return "\nIf this is a host header, which NVRTC cannot compile, enclose the #include and the host code in "
           "#ifndef __CUDACC_RTC__, or use its counterpart in <cuda/std/...>. Otherwise add the header's directory to "
           "SourceOptions::include_folders.";
  }
  if (contains(log, "is considered a host function"))
    return "\nMark each function __device__, or enclose host code and its headers in #ifndef __CUDACC_RTC__.";
  if (reports_shared_memory_overflow(log)) {
    return "\nStatic __shared__ arrays are limited to 48 KiB. Declare the array as extern __shared__ without a size, "
           "and pass the size as Launch::shared_bytes; cumod opts the kernel in.";
  }
  return "";
}

}  // namespace

void throw_compile_error(std::string_view name, Target target, std::string_view log) {
  constexpr std::size_t max_log_bytes = 16 << 10;
  throw_error(ErrorCode::compile_failed, "{} does not compile for {}:\n{}{}", name, format_target(target),
              escape_lines(log.substr(0, max_log_bytes)), get_compile_hint(log));
}

bool reports_shared_memory_overflow(std::string_view log) { return contains(log, "too much shared data"); }

}  // namespace cumod::detail
