#include "image/select.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <tuple>
#include <unordered_set>

#include "format/target.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Code without a target is compatible with every GPU.
std::optional<std::string> find_incompatibility(const CodeState& code, int sm) {
  const std::optional<Target> target = code.get_target();
  return target ? get_incompatibility_reason(code.get_kind(), *target, sm) : std::nullopt;
}

int get_kind_rank(CodeKind kind) {
  switch (kind) {
    case CodeKind::cubin: return 3;
    case CodeKind::ptx: return 2;
    case CodeKind::lto_ir: return 1;
    case CodeKind::source: break;
  }
  return 0;
}

/// The code object with the highest rank is selected.
auto get_code_rank(const CodeState& code, int sm, CodePreference preference) {
  const bool is_preferred = (code.get_kind() == CodeKind::cubin) == (preference == CodePreference::cubin);
  const Target target = code.get_target().value_or(Target());
  return std::tuple(is_preferred, get_kind_rank(code.get_kind()), target.sm == sm, target.sm,
                    target.variant == Target::Variant::specific, target.variant == Target::Variant::family);
}

std::string format_code_label(const CodeState& code) {
  std::string target = format_target(code.get_target().value_or(Target()));
  if (code.get_kind() == CodeKind::cubin) return target;
  return fmt::format("{} for {}", code.get_kind() == CodeKind::ptx ? "PTX" : "LTO-IR", target);
}

/// A library that was linked from relocatable code may contain that code too.
void remove_inputs_of_linked_units(std::vector<SelectedUnit>& units) {
  std::vector<CodePointer> linked_codes;
  for (const SelectedUnit& unit : units) {
    if (!may_be_link_input(*unit.code)) linked_codes.push_back(unit.code);
  }
  if (linked_codes.empty()) return;
  std::erase_if(units, [&](const SelectedUnit& unit) {
    return may_be_link_input(*unit.code) && !unit.code->get_description().empty() &&
           std::ranges::any_of(linked_codes,
                               [&](const CodePointer& code) { return was_linked_into(*unit.code, *code); });
  });
  // Units that have only device functions are useful only to other relocatable units.
  const auto needs_link = [](const SelectedUnit& unit) {
    const CodeState& code = *unit.code;
    return code.get_kind() == CodeKind::lto_ir || (may_be_link_input(code) && !code.get_description().empty());
  };
  if (std::ranges::none_of(units, needs_link))
    std::erase_if(units, [](const SelectedUnit& unit) { return may_be_link_input(*unit.code); });
}

bool may_import_from_other_units(const SelectedUnit& unit) {
  return unit.code->get_kind() == CodeKind::lto_ir ||
         !std::ranges::all_of(unit.code->get_description().imports, is_device_runtime_import);
}

/// Removes the elements that satisfy `predicate` from `units`, and returns them.
template <class Predicate>
std::vector<SelectedUnit> extract_units_if(std::vector<SelectedUnit>& units, Predicate predicate) {
  const auto tail = std::stable_partition(units.begin(), units.end(), std::not_fn(predicate));
  std::vector<SelectedUnit> extracted(tail, units.end());
  units.erase(tail, units.end());
  return extracted;
}

}  // namespace

bool may_be_link_input(const CodeState& code) {
  return code.get_kind() != CodeKind::cubin || code.get_description().relocatable;
}

bool has_relocatable_cubin(const ImageState& unit) {
  const auto cubin = std::ranges::find(unit.codes, CodeKind::cubin, &CodeState::get_kind);
  return cubin != unit.codes.end() && (*cubin)->get_description().relocatable;
}

bool is_device_runtime(const CodeState& code) {
  if (code.get_kind() == CodeKind::source || !may_be_link_input(code)) return false;
  // The output of a relocatable link may have the runtime's functions beside kernels of its own.
  const Description& description = code.get_description();
  return description.kernels.empty() && std::ranges::count(description.functions, "__cudaCDP2LaunchDeviceV2") != 0;
}

bool was_linked_into(const CodeState& input, const CodeState& output) {
  const auto is_in_output = [&](std::string_view symbol) {
    return std::ranges::any_of(std::array{SymbolKind::kernel, SymbolKind::global, SymbolKind::function},
                               [&](SymbolKind kind) { return output.get_name_index(kind).has_symbol(symbol); });
  };
  // The linker removes unused symbols, so one match is enough. Templates appear in unrelated code too, so of the
  // symbols that are not exported only the first decides.
  const Description& description = input.get_description();
  if (std::ranges::any_of(description.exports, is_in_output)) return true;
  if (description.empty()) return std::ranges::any_of(description.functions, is_in_output);
  return is_in_output(description.kernels.empty() ? description.globals.front().symbol
                                                  : description.kernels.front().symbol);
}

CodePointer find_best_code(const ImageState& image, int sm, CodePreference preference) {
  const CodePointer* best = nullptr;
  for (const CodePointer& code : image.codes) {
    if (find_incompatibility(*code, sm)) continue;
    if (best == nullptr || get_code_rank(*code, sm, preference) > get_code_rank(**best, sm, preference)) best = &code;
  }
  return best != nullptr ? *best : nullptr;
}

std::vector<CodePointer> list_usable_codes(const ImageState& image, int sm, CodePreference preference) {
  std::vector<CodePointer> codes = image.codes;
  std::erase_if(codes, [&](const CodePointer& code) { return find_incompatibility(*code, sm).has_value(); });
  std::ranges::stable_sort(codes, std::greater(),
                           [&](const CodePointer& code) { return get_code_rank(*code, sm, preference); });
  return codes;
}

CodePointer select_code(const ImageState& image, int sm, std::string_view device_name) {
  CodePointer code = find_best_code(image, sm);
  if (!code) throw_incompatible_image(image, sm, device_name);
  return code;
}

std::vector<SelectedUnit> select_units(const ImageState& image, int sm, std::string_view device_name) {
  if (image.units.empty()) return {{image.shared_from_this(), select_code(image, sm, device_name)}};
  std::vector<SelectedUnit> units;
  for (const ImagePointer& unit : image.units) {
    if (CodePointer code = find_best_code(*unit, sm)) units.push_back({unit, std::move(code)});
  }
  for_each_in_parallel(units.size(), [&](std::size_t index) { units[index].code->get_description(); });
  std::erase_if(units, [](const SelectedUnit& unit) {
    if (is_device_runtime(*unit.code)) return true;  // Each link adds the toolkit's copy.
    const Description& description = unit.code->get_description();
    const bool may_be_needed = may_be_link_input(*unit.code) && !description.functions.empty();
    return unit.code->get_kind() != CodeKind::lto_ir && description.empty() && !may_be_needed;
  });
  remove_inputs_of_linked_units(units);
  if (units.empty()) throw_incompatible_image(image, sm, device_name);
  return units;
}

std::vector<std::vector<SelectedUnit>> extract_link_groups(const ImageState& image, int sm,
                                                           std::vector<SelectedUnit>& units) {
  const auto is_link_input = [](const SelectedUnit& unit) { return may_be_link_input(*unit.code); };
  if (units.size() == 1 || std::ranges::none_of(units, is_link_input)) return {};
  if (std::ranges::any_of(units, may_import_from_other_units)) return {extract_units_if(units, is_link_input)};

  const auto is_relocatable = [](const SelectedUnit& unit) { return has_relocatable_cubin(*unit.image); };
  if (std::ranges::none_of(units, is_relocatable)) return {};
  std::vector<std::vector<SelectedUnit>> groups;
  for (const ImagePointer& prelinked : image.units) {
    const CodeState& output = *prelinked->codes.front();
    if (find_best_code(*prelinked, sm) || may_be_link_input(output)) continue;
    std::vector<SelectedUnit> group = extract_units_if(
        units, [&](const SelectedUnit& unit) { return is_relocatable(unit) && was_linked_into(*unit.code, output); });
    if (!group.empty()) groups.push_back(std::move(group));
  }
  // The linker removed the remaining device functions, which no unit imports.
  if (!groups.empty()) std::erase_if(units, [](const auto& unit) { return unit.code->get_description().empty(); });
  return groups;
}

void throw_incompatible_image(const ImageState& image, int sm, std::string_view device_name) {
  std::vector<std::string> reasons;
  std::unordered_set<std::string> unique_reasons;
  for (const CodePointer& code : image.codes) {
    const std::string reason = fmt::format("{} ({})", format_code_label(*code),
                                           find_incompatibility(*code, sm).value_or("without kernels or globals"));
    if (unique_reasons.insert(reason).second) reasons.push_back(reason);
  }
  if (image.codes.front()->get_triton() != nullptr) {
    throw_error(ErrorCode::incompatible_image,
                "{} has no code for {}. It contains {}. Compile it with Triton for sm_{}.", image.name, device_name,
                join_list(reasons), sm);
  }
  const bool has_ptx =
      std::ranges::any_of(image.codes, [](const auto& code) { return code->get_kind() == CodeKind::ptx; });
  throw_error(ErrorCode::incompatible_image,
              "{} has no code for {}. It contains {}{}. Rebuild with -gencode arch=compute_{},code=sm_{}.", image.name,
              device_name, join_list(reasons), has_ptx ? "" : ", and no PTX", sm, sm);
}

void check_single_unit(const ImageState& image, std::size_t unit_count, std::string_view device_name) {
  if (unit_count == 1) return;
  throw_error(ErrorCode::ambiguous_name, "{} has {} units with code for {}. Select one from Image::pieces().",
              image.name, unit_count, device_name);
}

}  // namespace cumod::detail
