#include "module/transfer_kernels.hpp"

#include "compile/embedded.hpp"
#include "module/module_loader.hpp"
#include "support/log.hpp"

namespace cumod::detail {

namespace {

TransferKernels load_kernels(ContextState& context) {
  const RelaxedCaptureContextScope scope(context);
  TransferKernels kernels;
  const auto get_function = [&](const char* symbol) {
    return context.call_with_memory_retry([&] {
      CUfunction function = call_for_result(cuda().cuModuleGetFunction, kernels.module, symbol);
      // A lazy load at the first launch could wait for running kernels.
      if (cuda().cuFuncLoad.is_available()) cuda().cuFuncLoad(function);
      return function;
    });
  };
  try {
    kernels.module = load_native(context, compile_for_context(context, *get_transfer_image()).units.front());
    for (std::size_t index = 0; index < kernels.copy.size(); ++index) {
      kernels.copy[index] = get_function(copy_symbols[index]);
    }
    kernels.fill = get_function(fill_symbol);
    kernels.gather = get_function(gather_symbol);
    kernels.test_condition = get_function(condition_symbol);
    return kernels;
  } catch (const Error& error) {
    if (kernels.module != nullptr) cuda().cuModuleUnload.call_unchecked(kernels.module);
    if (error.code() != ErrorCode::incompatible_image) throw;
    log(LogLevel::info, "Batches use direct calls, because the transfer kernels cannot be loaded. {}", error.what());
    return {};
  }
}

}  // namespace

const TransferKernels& load_transfer_kernels(ContextState& context) {
  return context.get_transfer_kernels_slot().get([&] { return load_kernels(context); });
}

}  // namespace cumod::detail
