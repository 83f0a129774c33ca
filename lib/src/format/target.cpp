#include "format/target.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace cumod::detail {
namespace {

/// CUDA 13 renamed sm_101 to sm_110.
int resolve_renamed_sm(int sm) { return sm == 101 ? 110 : sm; }

int get_family(int sm) { return resolve_renamed_sm(sm) / 10; }

/// Binary compatibility between minor versions does not apply to Tegra GPUs.
bool is_tegra(int sm) {
  constexpr std::array tegra_sms{32, 53, 62, 72, 87, 88, 110};
  return std::ranges::find(tegra_sms, resolve_renamed_sm(sm)) != tegra_sms.end();
}

}  // namespace

std::string format_target(Target target) {
  if (target.sm == 0) return "any";
  switch (target.variant) {
    case Target::Variant::specific: return fmt::format("sm_{}a", target.sm);
    case Target::Variant::family: return fmt::format("sm_{}f", target.sm);
    case Target::Variant::plain: break;
  }
  return fmt::format("sm_{}", target.sm);
}

std::optional<Target> parse_target(std::string_view text) {
  for (const std::string_view prefix : {"sm_", "compute_"}) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  }
  Target target;
  if (text.ends_with('a') || text.ends_with('f')) {
    target.variant = text.ends_with('a') ? Target::Variant::specific : Target::Variant::family;
    text.remove_suffix(1);
  }
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), target.sm);
  if (error != std::errc() || end != text.data() + text.size() || target.sm < 10 || target.sm > 9999)
    return std::nullopt;
  return target;
}

std::optional<std::string> get_incompatibility_reason(CodeKind kind, Target code_target, int sm) {
  if (resolve_renamed_sm(code_target.sm) == resolve_renamed_sm(sm)) return std::nullopt;
  if (code_target.variant == Target::Variant::specific || (kind == CodeKind::cubin && is_tegra(code_target.sm)))
    return fmt::format("runs on sm_{} only", code_target.sm);
  if (kind == CodeKind::cubin && is_tegra(sm)) return "not for Tegra GPUs";
  if (get_family(code_target.sm) != get_family(sm)) {
    if (kind == CodeKind::cubin) return "another major version";
    if (code_target.variant == Target::Variant::family) return "another family";
  }
  if (code_target.sm > sm) return "needs a newer GPU";
  return std::nullopt;
}

}  // namespace cumod::detail
