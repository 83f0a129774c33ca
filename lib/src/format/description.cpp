#include "format/description.hpp"

#include <algorithm>
#include <array>

#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

template <std::size_t N>
bool starts_with_any(std::string_view symbol, const std::array<std::string_view, N>& prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return symbol.starts_with(prefix); });
}

bool is_defined_by_driver(std::string_view symbol) {
  constexpr std::array<std::string_view, 6> names{"vprintf",      "malloc",          "free",
                                                  "__assertfail", "cudaGraphLaunch", "cudaGraphSetConditional"};
  constexpr std::array<std::string_view, 6> prefixes{
      ".nv.", "__UFT", "__UDT", "__cuda_", "cudaGraphKernelNode", "__nv_aligned_device_malloc"};
  return symbol.empty() || std::ranges::find(names, symbol) != names.end() || starts_with_any(symbol, prefixes);
}

}  // namespace

void Description::add_import(std::string_view symbol) {
  if (is_device_runtime_import(symbol) || symbol.starts_with("__cuda_syscall_cnp")) dynamic_parallelism = true;
  if (!is_defined_by_driver(symbol)) imports.emplace_back(symbol);
}

void throw_reference_parameter() {
  throw_invalid_image(
      "has a kernel with a .texref, .surfref or .samplerref parameter, which cuLaunchKernel cannot pass. Use a "
      "module-scope reference, or a texture or surface object.");
}

bool is_device_runtime_import(std::string_view symbol) {
  constexpr auto functions = std::to_array<std::string_view>({"cudaCGGetIntrinsicHandle",
                                                              "cudaCGGetRank",
                                                              "cudaCGGetSize",
                                                              "cudaCGSynchronize",
                                                              "cudaCGSynchronizeGrid",
                                                              "cudaDeviceGetAttribute",
                                                              "cudaDeviceGetCacheConfig",
                                                              "cudaDeviceGetLimit",
                                                              "cudaDeviceGetSharedMemConfig",
                                                              "cudaDeviceSynchronize",
                                                              "cudaEventCreateWithFlags",
                                                              "cudaEventDestroy",
                                                              "cudaEventRecord",
                                                              "cudaEventRecordWithFlags",
                                                              "cudaFree",
                                                              "cudaFuncGetAttributes",
                                                              "cudaGetDevice",
                                                              "cudaGetDeviceCount",
                                                              "cudaGetErrorName",
                                                              "cudaGetErrorString",
                                                              "cudaGetLastError",
                                                              "cudaGetParameterBuffer",
                                                              "cudaGetParameterBufferV2",
                                                              "cudaLaunchDevice",
                                                              "cudaLaunchDeviceV2",
                                                              "cudaMalloc",
                                                              "cudaMemcpy2DAsync",
                                                              "cudaMemcpy3DAsync",
                                                              "cudaMemcpyAsync",
                                                              "cudaMemset2DAsync",
                                                              "cudaMemset3DAsync",
                                                              "cudaMemsetAsync",
                                                              "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
                                                              "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
                                                              "cudaPeekAtLastError",
                                                              "cudaRuntimeGetVersion",
                                                              "cudaStreamCreateWithFlags",
                                                              "cudaStreamDestroy",
                                                              "cudaStreamWaitEvent"});
  constexpr std::string_view per_thread_suffix = "_ptsz";
  if (symbol.ends_with(per_thread_suffix)) symbol.remove_suffix(per_thread_suffix.size());
  return symbol.starts_with("__cudaCDP") || std::ranges::find(functions, symbol) != functions.end();
}

bool is_internal_symbol(std::string_view symbol) {
  constexpr std::array<std::string_view, 9> prefixes{
      "$", "_$_str", ".", "__unnamed_", "__CNPRT_", "__cumod_", "cudartError", "__nv_reservedSMEM", "__cudart_"};
  return symbol.empty() || starts_with_any(symbol, prefixes) || contains(symbol, "cuda_device_runtime_cu") ||
         (symbol.starts_with("__nv_static_") && contains(symbol, "_$str"));
}

}  // namespace cumod::detail
