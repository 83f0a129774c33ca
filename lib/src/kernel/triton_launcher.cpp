#include "kernel/triton_launcher.hpp"

#include <alloca.h>

#include "memory/buffers.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

bool differ_in_element_type(const TritonKernel& left, const TritonKernel& right) {
  const auto is_same = [](const TritonArgument& first, const TritonArgument& second) {
    return first.element == nullptr || second.element == nullptr || first.element == second.element ||
           (first.is_integer() && second.is_integer());
  };
  return left.arguments.size() == right.arguments.size() &&
         !std::ranges::equal(left.arguments, right.arguments, is_same);
}

}  // namespace

TritonLauncher::TritonLauncher(const std::vector<std::shared_ptr<const LoadedKernel>>& kernels)
    : LoadedKernel(kernels.front()->get_module(), kernels.front()->get_info(), nullptr) {
  triton_launcher_ = this;
  entries_.reserve(kernels.size());
  for (const auto& kernel : kernels) entries_.push_back({std::make_unique<LoadedVariant>(kernel), {}});
  for (Entry& entry : entries_) {
    for (const Entry& other : entries_) {
      if (differ_in_element_type(entry.variant->get_triton(), other.variant->get_triton()))
        entry.alternatives.push_back(other.variant.get());
    }
  }
}

const LoadedVariant& TritonLauncher::select_variant(std::span<const Argument> arguments,
                                                    SharedReloadLock& reload_lock) const {
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].resource != nullptr) check_resource(index, *arguments[index].resource, reload_lock);
  }
  for (const Entry& entry : entries_) {
    if (entry.variant->accepts(arguments) && (entry.alternatives.empty() || is_best_type_match(entry, arguments)))
      return *entry.variant;
  }
  throw_no_variant(arguments);
}

/// An untyped pointer, or unsigned integers that carry half-precision bits, can match several element types. The
/// values must not decide among those, so only the types are compared.
bool TritonLauncher::is_best_type_match(const Entry& entry, std::span<const Argument> arguments) {
  const LoadedVariant* equal_match = nullptr;
  for (const LoadedVariant* alternative : entry.alternatives) {
    std::size_t index = 0;
    while (index < arguments.size() && alternative->get_types().accepts(index, arguments[index])) ++index;
    if (index != arguments.size()) continue;
    const auto order = alternative->get_types().count_exact_matches(arguments) <=>
                       entry.variant->get_types().count_exact_matches(arguments);
    if (std::is_gt(order)) return false;
    if (std::is_eq(order)) equal_match = alternative;
  }
  if (equal_match == nullptr) return true;
  throw_kernel_error(entry.variant->get_kernel()->get_limits(), ErrorCode::invalid_argument,
                     "the argument types match both ({}) and ({}). Pass typed pointers or buffers, or select the type "
                     "at look-up, as in \"kernel<x=*fp16>\".",
                     escape_string(entry.variant->get_triton().format_arguments()),
                     escape_string(equal_match->get_triton().format_arguments()));
}

void TritonLauncher::throw_no_variant(std::span<const Argument> arguments) const {
  const LoadedVariant& first = get_variant(0);
  if (entries_.size() == 1)
    throw_kernel_error(get_limits(), ErrorCode::invalid_argument, "{}", first.describe_mismatch(arguments));
  std::string reasons;
  for (const Entry& entry : entries_) {
    const std::string mismatch = entry.variant->describe_mismatch(arguments);
    reasons += fmt::format("\n  {}: {}", entry.variant->get_kernel()->get_module().get_name(),
                           mismatch.empty() ? "another variant matches the element types exactly." : mismatch);
  }
  throw_error(ErrorCode::invalid_argument, "{}: none of its {} variants accepts the arguments. Export one that does.{}",
              escape_string(first.get_triton().symbol), entries_.size(), reasons);
}

void TritonLauncher::launch_variant(const Launch& launch, StreamRef stream, std::span<const Argument> arguments,
                                    SharedReloadLock& reload_lock) const {
  if (has_empty_grid(launch)) return;
  ResourcePointer scratch;  // It is dropped after `scope` has recorded the launch.
  const StreamScope scope(get_context(), stream, StreamScope::Purpose::stream_only);
  const LoadedVariant& variant = select_variant(arguments, reload_lock);
  const LoadedKernel& kernel = *variant.get_kernel();
  ValidatedLaunch validated;
  variant.prepare_launch(launch, validated);

  const std::vector<ParameterInfo>& layout = kernel.get_info().parameters;
  auto* const parameters = static_cast<std::byte*>(alloca(variant.get_parameter_bytes()));
  auto* const pointers = static_cast<void**>(alloca(layout.size() * sizeof(void*)));
  std::ranges::transform(layout, pointers, [&](ParameterInfo parameter) { return parameters + parameter.offset; });
  variant.write_parameters(arguments, parameters);
  if (const std::size_t scratch_bytes = variant.get_scratch_bytes(validated); scratch_bytes != 0) {
    scratch = create_device_buffer(get_module().get_context(), scratch_bytes, stream);
    variant.write_scratch_address(scratch->value, parameters);
  }
  if (scope.is_capturing()) {
    scope.retain_if_capturing(variant.get_kernel());
    for (const Argument& argument : arguments) {
      if (argument.resource != nullptr) scope.retain_if_capturing((*argument.resource)->current);
    }
  }
  kernel.launch(validated, pointers, scope);
}

std::optional<std::string> TritonLauncher::find_difference(const TritonLauncher& next) const {
  for (const Entry& entry : entries_) {
    const TritonKernel& kernel = entry.variant->get_triton();
    const auto covers = [&](const Entry& other) { return kernel.is_replaceable_by(other.variant->get_triton()); };
    if (std::ranges::any_of(next.entries_, covers)) continue;
    if (kernel.constants != next.get_variant(0).get_triton().constants)
      return "the constexpr arguments changed, and the grid may depend on them";
    return fmt::format("no variant accepts all the arguments that ({}) accepts",
                       escape_string(kernel.format_arguments()));
  }
  return std::nullopt;
}

}  // namespace cumod::detail
