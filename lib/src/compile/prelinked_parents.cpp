#include "compile/prelinked_parents.hpp"

#include <algorithm>
#include <array>

#include "compile/pipeline.hpp"
#include "compile/result_cache.hpp"
#include "support/log.hpp"

namespace cumod::detail {
namespace {

/// Returns the units of `image` from which `prelinked` was linked. LTO-IR cannot be inspected, so it is included.
std::vector<SelectedUnit> find_link_inputs(const ImageState& image, const CodeState& prelinked, int sm) {
  std::vector<SelectedUnit> inputs;
  for (const ImagePointer& unit : image.units) {
    CodePointer code = find_best_code(*unit, sm);
    if (!code || !may_be_link_input(*code) || is_device_runtime(*code)) continue;
    if (code->get_kind() == CodeKind::lto_ir || was_linked_into(*code, prelinked))
      inputs.push_back({unit, std::move(code)});
  }
  return inputs;
}

bool has_all_symbols_of(const CodeState& code, const CodeState& other) {
  return std::ranges::all_of(std::array{SymbolKind::kernel, SymbolKind::global}, [&](SymbolKind kind) {
    return std::ranges::all_of(other.get_name_index(kind).get_symbols(),
                               [&](std::string_view symbol) { return code.get_name_index(kind).has_symbol(symbol); });
  });
}

/// Returns null if `inputs` do not link into a replacement for `prelinked`, as on a host without a toolkit.
CodePointer relink_with_wrappers(const CodeState& prelinked, const std::vector<SelectedUnit>& inputs,
                                 const std::string& name, CompileRequest request) {
  request.options = {};
  std::string reason = "its relocatable code is incomplete.";
  try {
    CodePointer code = link_units(inputs, name, request);
    if (has_all_symbols_of(*code, prelinked)) return code;
  } catch (const Error& error) {
    if (!is_input_rejected(error)) throw;
    reason = error.what();
  }
  log(LogLevel::warn, "{} is loaded as a prelinked parent, without the launch wrappers: {}", name, reason);
  return nullptr;
}

}  // namespace

void relink_prelinked_parents(const ImageState& image, const CompileRequest& request,
                              std::vector<SelectedUnit>& units) {
  std::vector<SelectedUnit> used_inputs;
  for (SelectedUnit& unit : units) {
    const CodePointer prelinked = unit.code;
    const Description& description = prelinked->get_description();
    if (may_be_link_input(*prelinked) || !description.dynamic_parallelism || description.has_launch_wrappers) continue;
    const std::vector<SelectedUnit> inputs = find_link_inputs(image, *prelinked, request.target.sm);
    if (inputs.empty()) continue;
    const std::string key =
        fmt::format("relinked {} {}", format_target(request.target), request.driver_version.value_or(0));
    const CodePointer code =
        get_or_compile(*prelinked, key, [&] { return relink_with_wrappers(*prelinked, inputs, image.name, request); });
    if (!code) continue;
    unit = {make_image(code), code};
    used_inputs.insert(used_inputs.end(), inputs.begin(), inputs.end());
  }
  std::erase_if(units, [&](const SelectedUnit& unit) {
    return std::ranges::count(used_inputs, unit.code, &SelectedUnit::code) != 0;
  });
}

}  // namespace cumod::detail
