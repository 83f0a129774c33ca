#include "compile/backends/driver_jit.hpp"

#include <bit>

#include "compile/backends/linkers.hpp"
#include "compile/options.hpp"
#include "compile/toolkit.hpp"
#include "driver/driver.hpp"
#include "support/error.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t jit_log_bytes = 16 << 10;

CUjitInputType get_jit_input_type(const LinkInput& input) {
  switch (input.kind) {
    case LinkInput::Kind::cubin: return CU_JIT_INPUT_CUBIN;
    case LinkInput::Kind::ptx: return CU_JIT_INPUT_PTX;
    case LinkInput::Kind::archive: return CU_JIT_INPUT_LIBRARY;
    case LinkInput::Kind::lto_ir:
    case LinkInput::Kind::lto_fatbin: break;
  }
  throw_error(ErrorCode::unsupported, "{} is LTO-IR, which needs an nvJitLink no newer than the driver. {}", input.name,
              describe_toolkit_search());
}

Bytes link_with_driver(const LinkJob& job) {
  JitOptions options(job.options);
  CUlinkState state = nullptr;
  cuda().cuLinkCreate(options.get_count(), options.get_keys(), options.get_values(), &state);
  const ScopeExit destroy([&] { cuda().cuLinkDestroy.call_unchecked(state); });
  const auto check_result = [&](CUresult result) {
    if (result == CUDA_SUCCESS) return;
    if (classify_result(result) == ErrorCode::context_lost) throw_driver_error("Linking", result);
    const bool is_compile_error = result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    throw Error(is_compile_error ? ErrorCode::compile_failed : ErrorCode::link_failed,
                fmt::format("{}\n{}", describe_result(result), options.get_log()), result);
  };
  for (const LinkInput& input : job.inputs) {
    check_result(cuda().cuLinkAddData.call_unchecked(state, get_jit_input_type(input),
                                                     const_cast<std::byte*>(input.bytes.get_view().data()),
                                                     input.bytes.size(), input.name.c_str(), 0, nullptr, nullptr));
  }
  void* cubin = nullptr;
  std::size_t size = 0;
  check_result(cuda().cuLinkComplete.call_unchecked(state, &cubin, &size));
  return Bytes::copy_from({static_cast<const std::byte*>(cubin), size});
}

}  // namespace

JitOptions::JitOptions(const CompileOptions& options) : log_(jit_log_bytes, '\0') {
  add(CU_JIT_ERROR_LOG_BUFFER, std::bit_cast<std::uintptr_t>(log_.data()));
  add(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, log_.size());
  for (const BackendOption& option : get_backend_options(options)) add(option.jit_option, option.jit_value);
}

void JitOptions::add(CUjit_option key, std::uintptr_t value) {
  keys_.push_back(key);
  values_.push_back(std::bit_cast<void*>(value));
}

Linker get_driver_linker() {
  Linker linker{fmt::format("the driver for CUDA {}", format_version(cuda().version)), cuda().version,
                link_with_driver};
  for (const Toolkit& toolkit : list_toolkits()) {
    const std::optional<int> version = read_header_version(toolkit.find_include_directories());
    if (version && *version / 1000 <= cuda().version / 1000 && toolkit.find_library(device_runtime_name)) {
      linker.toolkit = toolkit;
      break;
    }
  }
  return linker;
}

}  // namespace cumod::detail
