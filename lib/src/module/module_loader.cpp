#include "module/module_loader.hpp"

#include "compile/backends/driver_jit.hpp"
#include "compile/backends/linkers.hpp"
#include "compile/compile_error.hpp"
#include "compile/link.hpp"
#include "support/log.hpp"
#include "support/text.hpp"
#include "support/trace.hpp"

namespace cumod::detail {
namespace {

[[noreturn]] void throw_load_error(const ContextState& context, const CodeState& code, CUresult result,
                                   std::string_view log) {
  const ErrorCode error_code = classify_result(result);
  if (error_code == ErrorCode::context_lost) throw_driver_error("Loading", result);
  if (error_code == ErrorCode::compile_failed) throw_compile_error(code.get_name(), context.get_device().target, log);
  const bool is_rejected = error_code == ErrorCode::invalid_image || error_code == ErrorCode::incompatible_image;
  const std::string version_hint = fmt::format(
      " The driver supports CUDA {}{}. If a newer toolkit built the code, update the driver or rebuild with an older "
      "one.",
      format_version(cuda().version),
      code.get_kind() == CodeKind::ptx ? ", and the code is PTX ISA " + code.get_description().ptx_version : "");
  throw Error(
      is_rejected ? ErrorCode::incompatible_image : error_code,
      fmt::format("The driver cannot load {} on {}: {}.{}{}{}", code.get_name(), context.get_device().description,
                  describe_result(result), is_rejected ? version_hint : "", log.empty() ? "" : "\n", escape_lines(log)),
      result);
}

/// Returns nothing unless the output of `unit` is an unchanged cubin from a file.
std::optional<PooledMemfd> stage_unit_file(const CompiledUnit& unit) {
  const bool is_cubin_from_file = unit.input.image->origin == Origin::file && unit.output == unit.input.code &&
                                  unit.output->get_kind() == CodeKind::cubin;
  if (!is_cubin_from_file || !has_descriptor_paths()) return std::nullopt;
  return PooledMemfd(unit.output->get_bytes().get_view());
}

/// Compiles `ptx`, whose ISA version the driver rejects, with nvJitLink. Returns null if that fails.
CodePointer compile_newer_ptx(const CodePointer& ptx, const CompileRequest& request) {
  const auto is_newer_minor_version = [&](const Linker& linker) {
    return request.accepts_toolkit(linker.cuda_version / 1000) && linker.cuda_version > request.driver_version;
  };
  if (!find_nvjitlink_if(is_newer_minor_version)) return nullptr;
  try {
    return link_codes({&ptx, 1}, ptx->get_name(), request);
  } catch (const Error& error) {
    log(LogLevel::info, "{}", error.what());
    return nullptr;
  }
}

}  // namespace

CompileRequest make_compile_request(const ContextState& context, const CompileOptions& options) {
  return {context.get_device().target, context.get_device().description, cuda().version, options};
}

CompiledImage compile_for_context(ContextState& context, const ImageState& image, const CompileOptions& options,
                                  CompilePolicy policy) {
  const RelaxedCaptureContextScope scope(context.get_root());
  return compile_image(image, make_compile_request(context, options), policy);
}

std::optional<PooledMemfd> stage_image_file(const CompiledImage& image) {
  return image.units.size() == 1 ? stage_unit_file(image.units.front()) : std::nullopt;
}

CUmodule load_native(ContextState& context, const CompiledUnit& unit, const CompileOptions& options,
                     const std::optional<PooledMemfd>& staged_file) {
  const CodeState& code = *unit.output;
  const TraceRange trace("load", code.get_name());
  const std::optional<PooledMemfd> local_file = staged_file ? std::nullopt : stage_unit_file(unit);
  const std::optional<PooledMemfd>& file = staged_file ? staged_file : local_file;
  CUmodule module = nullptr;
  std::string log;
  const CUresult result = context.call_with_memory_retry([&] {
    if (file) return cuda().cuModuleLoad.call_unchecked(&module, file->get_path().c_str());
    if (code.get_kind() == CodeKind::cubin)
      return cuda().cuModuleLoadData.call_unchecked(&module, code.get_bytes().get_view().data());
    JitOptions jit_options(options);
    const std::string text(as_text(code.get_bytes().get_view()));
    const CUresult jit_result = cuda().cuModuleLoadDataEx.call_unchecked(
        &module, text.c_str(), jit_options.get_count(), jit_options.get_keys(), jit_options.get_values());
    log = jit_options.get_log();
    return jit_result;
  });
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION && code.get_kind() == CodeKind::ptx) {
    if (const CodePointer cubin = compile_newer_ptx(unit.output, make_compile_request(context, options)))
      return load_native(context, {unit.input, cubin});
  }
  if (result != CUDA_SUCCESS) throw_load_error(context, code, result, log);
  return module;
}

}  // namespace cumod::detail
