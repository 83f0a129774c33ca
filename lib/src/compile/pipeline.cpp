#include "compile/pipeline.hpp"

#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "compile/backends/linkers.hpp"
#include "compile/backends/nvrtc.hpp"
#include "compile/backends/ptxas.hpp"
#include "compile/link.hpp"
#include "compile/options.hpp"
#include "compile/prelinked_parents.hpp"
#include "compile/result_cache.hpp"
#include "compile/source_options.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Returns `unit` with the code to compile. Compile options cannot change a cubin, so with options this prefers the
/// unit's PTX or LTO-IR.
SelectedUnit select_compiler_input(const SelectedUnit& unit, const CompileRequest& request) {
  if (request.options == CompileOptions()) return unit;
  return {unit.image, find_best_code(*unit.image, request.target.sm, CodePreference::compilable)};
}

/// Returns the code objects of `unit` that are usable for `request`, from the best to the worst.
std::vector<CodePointer> list_candidates(const ImageState& unit, const CompileRequest& request) {
  std::vector<CodePointer> codes = list_usable_codes(unit, request.target.sm, CodePreference::cubin);
  if (request.options != CompileOptions())
    std::erase_if(codes, [](const CodePointer& code) { return code->get_kind() == CodeKind::cubin; });
  return codes;
}

/// Gives each of `units` that caused `error` its next candidate. Returns false if none of them has one.
bool advance_rejected_units(std::vector<SelectedUnit>& units, const Error& error, const CompileRequest& request) {
  // The tool's log follows the first line of the message. If the log names no input, any input may be the cause.
  const std::string_view message = error.what();
  const std::string_view tool_log = message.substr(std::min(message.find('\n'), message.size()));
  const auto is_named = [&](const SelectedUnit& unit) { return contains(tool_log, unit.code->get_name()); };
  const bool has_named_unit = std::ranges::any_of(units, is_named);
  bool has_advanced = false;
  for (SelectedUnit& unit : units) {
    if (has_named_unit && !is_named(unit)) continue;
    const std::vector<CodePointer> candidates = list_candidates(*unit.image, request);
    const auto current = std::ranges::find(candidates, unit.code);
    if (candidates.end() - current < 2) continue;
    unit.code = *std::next(current);
    has_advanced = true;
  }
  return has_advanced;
}

/// Returns `compile(units)`, and repeats the call with the next candidates while inputs are rejected. Throws the first
/// error if every call fails.
template <class Compile>
CodePointer compile_with_fallback(std::vector<SelectedUnit> units, const CompileRequest& request, Compile compile) {
  std::optional<Error> first_error;
  while (true) {
    try {
      CodePointer output = compile(units);
      if (first_error) log_fallback(*output, *first_error);
      return output;
    } catch (const Error& error) {
      const bool is_malformed_fallback = first_error && error.code() == ErrorCode::invalid_image;
      if (!is_input_rejected(error) && !is_malformed_fallback) throw;
      if (!first_error) first_error = error;
      if (!advance_rejected_units(units, error, request)) throw Error(*first_error);
    }
  }
}

/// Returns the target for which `codes` are linked. nvJitLink rejects a relocatable sm_100 cubin for sm_103, but a link
/// for sm_100 runs there. So from sm_100, a cubin's target is used if all `codes` are compatible with it.
Target select_link_target(std::span<const CodePointer> codes, Target gpu_target) {
  constexpr int min_affected_sm = 100;
  const auto cubin = std::ranges::find(codes, CodeKind::cubin, &CodeState::get_kind);
  if (gpu_target.sm < min_affected_sm || cubin == codes.end()) return gpu_target;
  const int sm = (*cubin)->get_target().value().sm;
  const auto is_compatible = [&](const CodePointer& code) { return find_best_code(*make_image(code), sm) != nullptr; };
  const bool is_lower_minor_version = sm < gpu_target.sm && sm / 10 == gpu_target.sm / 10;
  return is_lower_minor_version && std::ranges::all_of(codes, is_compatible) ? Target{sm} : gpu_target;
}

CodePointer link_for_gpu(std::span<const CodePointer> codes, const std::string& name, CompileRequest request) {
  request.target = select_link_target(codes, request.target);
  return link_codes(codes, name, request);
}

[[noreturn]] void throw_only_device_runtime(const std::string& name) {
  throw_error(ErrorCode::invalid_argument,
              "{} is the device runtime, which has no kernels. cumod links it with the code that calls it.", name);
}

void check_options_apply(const CodeState& code, const CompileRequest& request) {
  if (code.get_kind() != CodeKind::cubin || request.options == CompileOptions()) return;
  throw_error(ErrorCode::invalid_argument,
              "{} has only a cubin for {}, which CompileOptions cannot change. Rebuild it with PTX.", code.get_name(),
              request.device_name);
}

AssemblerOptions resolve_assembler_options(const CodeState& code, const CompileRequest& request) {
  if (code.get_kind() != CodeKind::source) return {request.options};
  return get_assembler_options(code.get_source().options, request.options);
}

CompileRequest replace_options(CompileRequest request, const CompileOptions& options) {
  request.options = options;
  return request;
}

/// Compiles `ptx` with `ptxas`. Returns null if `ptxas` is unavailable and `has_fallback` is true.
CodePointer assemble_ptx(const CodeState& ptx, const CompileRequest& request, const AssemblerOptions& options,
                         bool has_fallback) {
  const auto result = compile_with_ptxas(ptx, replace_options(request, options.common), options.ptxas_flags);
  if (const auto* cubin = std::get_if<Bytes>(&result))
    return CodeState::from_compiler_output(ptx.get_name(), *cubin, std::array{&ptx});
  const std::string& reason = std::get<PtxasUnavailable>(result).reason;
  if (options.requires_ptxas) {
    throw_error(ErrorCode::unsupported, "The options of {} need ptxas ({} {}). {}", ptx.get_name(),
                make_options_key(request.target, options.common),
                escape_string(fmt::to_string(fmt::join(options.ptxas_flags, " "))), reason);
  }
  if (!has_fallback) throw_error(ErrorCode::unsupported, "{} cannot be compiled. {}", ptx.get_name(), reason);
  log(LogLevel::info, "The {} compiles {}. {}", ptx.get_description().relocatable ? "linker" : "driver", ptx.get_name(),
      reason);
  return nullptr;
}

/// Returns `code` as an input of a link with `request`. A linker applies the same options to all its inputs, so PTX
/// with other `options` is compiled to a relocatable cubin first.
CodePointer prepare_link_input(const CodePointer& code, const CompileRequest& request, AssemblerOptions options) {
  if (options.ptxas_flags.empty() && options.common == request.options) return code;
  options.requires_ptxas |= options.common.max_registers != request.options.max_registers;
  options.ptxas_flags.emplace_back("-c");
  const CodePointer cubin = assemble_ptx(*code, request, options, true);
  return cubin ? cubin : code;
}

/// Returns null if only the driver can compile `code`.
CodePointer compile_to_cubin(const CodePointer& code, const CompileRequest& request, const AssemblerOptions& options) {
  if (!code->get_description().relocatable)
    return assemble_ptx(*code, request, options, request.driver_version.has_value());
  const CompileRequest link_request = replace_options(request, options.common);
  const CodePointer input = prepare_link_input(code, link_request, options);
  return link_for_gpu({&input, 1}, code->get_name(), link_request);
}

/// Returns whether compiling `code` for the driver of `request` uses the same tools as compiling it without a driver.
bool is_driver_independent(const CodeState& code, const CompileRequest& request, const AssemblerOptions& options) {
  if (!code.get_description().relocatable) return has_compatible_ptxas(request);
  return options.ptxas_flags.empty() && find_nvjitlink(request);
}

/// Like `compile_to_cubin`, but caches the result until `code` is destroyed.
CodePointer get_or_compile_cubin(const CodePointer& code, const CompileRequest& request,
                                 const AssemblerOptions& options) {
  const auto compile_code = [&] { return compile_to_cubin(code, request, options); };
  const std::string key =
      fmt::format("{} {}", make_options_key(request.target, options.common), fmt::join(options.ptxas_flags, " "));
  if (!request.driver_version) {
    // A cached null leaves the PTX to the driver. Without a driver, another attempt throws the reason.
    const CodePointer cubin = get_or_compile(*code, key, compile_code);
    return cubin ? cubin : compile_code();
  }
  return get_or_compile(*code, fmt::format("driver {} {}", *request.driver_version, key), [&] {
    return is_driver_independent(*code, request, options) ? get_or_compile(*code, key, compile_code) : compile_code();
  });
}

/// Returns the `CompiledUnit::output` for `code`, without a fallback.
CodePointer compile_candidate(CodePointer code, const CompileRequest& request) {
  if (!may_be_link_input(*code)) return code;
  if (is_device_runtime(*code)) throw_only_device_runtime(code->get_name());
  const AssemblerOptions options = resolve_assembler_options(*code, request);
  if (code->get_kind() == CodeKind::source) code = compile_to_ptx(*code, request, false);
  const CodePointer cubin = get_or_compile_cubin(code, request, options);
  return cubin ? cubin : code;
}

/// Links `units`, an element of the result of `extract_link_groups`, and caches the result.
CodePointer link_group(const ImageState& image, std::vector<SelectedUnit> units, const CompileRequest& request) {
  for (SelectedUnit& unit : units) {
    unit = select_compiler_input(unit, request);
    check_options_apply(*unit.code, request);
  }
  const std::string key = fmt::format("linked units {} {}", make_options_key(request.target, request.options),
                                      request.driver_version.value_or(0));
  return get_or_compile(*units.front().code, key, [&] { return link_units(units, image.name, request); });
}

bool should_compile(CompilePolicy policy, const SelectedUnit& unit, std::size_t unit_count) {
  switch (policy) {
    case CompilePolicy::single_unit: return unit_count == 1;
    case CompilePolicy::undescribed_units:
      return unit.code->get_kind() == CodeKind::source || unit.code->get_kind() == CodeKind::lto_ir;
    case CompilePolicy::all_units: break;
  }
  return true;
}

/// Appends the relocatable units of `image` to `units`, except for the device runtime, which each link adds.
void append_link_inputs(const ImageState& image, const CompileRequest& request, std::vector<SelectedUnit>& units) {
  bool is_compatible = false;
  bool is_relocatable = false;
  for (const ImagePointer& unit_image : image.list_units()) {
    const SelectedUnit unit{unit_image, find_best_code(*unit_image, request.target.sm)};
    if (!unit.code) continue;
    is_compatible = true;
    if (!may_be_link_input(*unit.code)) continue;
    is_relocatable = true;
    if (!is_device_runtime(*unit.code)) units.push_back(select_compiler_input(unit, request));
  }
  if (!is_compatible) throw_incompatible_image(image, request.target.sm, request.device_name);
  if (!is_relocatable) {
    throw_error(ErrorCode::link_failed, "{} is not relocatable, so it cannot be linked. Build it with -rdc=true.",
                image.name);
  }
}

}  // namespace

std::vector<CodePointer> CompiledImage::list_codes() const {
  std::vector<CodePointer> codes;
  codes.reserve(units.size());
  for (const CompiledUnit& unit : units) codes.push_back(unit.output ? unit.output : unit.input.code);
  return codes;
}

CompiledImage compile_image(const ImageState& image, const CompileRequest& request, CompilePolicy policy) {
  validate_options(request.options);
  std::vector<SelectedUnit> units = select_units(image, request.target.sm, request.device_name);
  if (!image.units.empty()) relink_prelinked_parents(image, request, units);
  const std::vector<std::vector<SelectedUnit>> groups = extract_link_groups(image, request.target.sm, units);
  const std::size_t unit_count = units.size() + groups.size();

  CompiledImage result{image.shared_from_this(), request.options, {}};
  result.units.reserve(unit_count);
  for (SelectedUnit& unit : units) {
    // Source is the only unit of its image, so its options are the image's.
    if (unit.code->get_kind() == CodeKind::source)
      result.options = resolve_assembler_options(*unit.code, request).common;
    CodePointer output = should_compile(policy, unit, unit_count) ? compile_unit(unit, request) : nullptr;
    result.units.push_back({std::move(unit), std::move(output)});
  }
  for (const std::vector<SelectedUnit>& group : groups) {
    const CodePointer code = link_group(image, group, request);
    result.units.push_back({{make_image(code), code}, code});
  }
  return result;
}

CodePointer compile_unit(const SelectedUnit& unit, const CompileRequest& request) {
  const SelectedUnit input = select_compiler_input(unit, request);
  check_options_apply(*input.code, request);
  return compile_with_fallback({input}, request, [&](const std::vector<SelectedUnit>& inputs) {
    return compile_candidate(inputs.front().code, request);
  });
}

std::optional<CompiledUnit> compile_next_candidate(const ImagePointer& unit,
                                                   std::span<const CodePointer> rejected_outputs,
                                                   const CompileRequest& request) {
  for (const CodePointer& code : list_candidates(*unit, request)) {
    // Source has no alternative, and compiling it again would give a new output.
    if (code->get_kind() == CodeKind::source) continue;
    try {
      CodePointer output = compile_candidate(code, request);
      if (std::ranges::count(rejected_outputs, output) == 0) return CompiledUnit{{unit, code}, std::move(output)};
    } catch (const Error& error) {
      if (!is_input_rejected(error) && error.code() != ErrorCode::invalid_image) throw;
    }
  }
  return std::nullopt;
}

void log_fallback(const CodeState& output, const Error& rejection) {
  log(LogLevel::warn, "The best code in {} was rejected, so another entry is used: {}", output.get_name(),
      rejection.what());
}

bool is_input_rejected(const Error& error) {
  return error.code() == ErrorCode::link_failed || error.code() == ErrorCode::compile_failed ||
         error.code() == ErrorCode::unsupported;
}

CodePointer link_units(std::vector<SelectedUnit> units, const std::string& name, const CompileRequest& request) {
  return compile_with_fallback(std::move(units), request, [&](const std::vector<SelectedUnit>& inputs) {
    std::vector<CodePointer> codes;
    for (const auto& [image, code] : inputs) {
      const AssemblerOptions options = resolve_assembler_options(*code, request);
      const bool is_source = code->get_kind() == CodeKind::source;
      codes.push_back(prepare_link_input(is_source ? compile_to_ptx(*code, request, true) : code, request, options));
    }
    return link_for_gpu(codes, name, request);
  });
}

CodePointer link_images(std::span<const ImagePointer> inputs, const CompileRequest& request) {
  if (inputs.empty()) throw_error(ErrorCode::invalid_argument, "There is nothing to link: inputs is empty.");
  validate_options(request.options);
  std::vector<SelectedUnit> units;
  std::vector<std::string> names;
  for (const ImagePointer& input : inputs) {
    append_link_inputs(*input, request, units);
    names.push_back(input->name);
  }
  if (units.empty()) throw_only_device_runtime(names.front());
  return link_units(std::move(units), join_list(names), request);
}

}  // namespace cumod::detail
