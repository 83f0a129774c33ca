#include <cumod/image.hpp>

#include "api/access.hpp"
#include "image/image_description.hpp"
#include "image/image_reader.hpp"
#include "image/lookup.hpp"
#include "image/select.hpp"
#include "image/typed_lookup.hpp"
#include "support/text.hpp"

namespace cumod {

using detail::Access;

CodeKind Code::kind() const { return Access::get_state(*this).get_kind(); }
Target Code::target() const { return Access::get_state(*this).get_target().value_or(Target()); }
bool Code::relocatable() const { return Access::get_state(*this).get_description().relocatable; }
bool Code::dynamic_parallelism() const { return Access::get_state(*this).get_description().dynamic_parallelism; }
const std::vector<KernelInfo>& Code::kernels() const { return Access::get_state(*this).get_description().kernels; }
const std::vector<GlobalInfo>& Code::globals() const { return Access::get_state(*this).get_description().globals; }
const std::vector<ReferenceInfo>& Code::references() const {
  return Access::get_state(*this).get_description().references;
}
std::span<const std::byte> Code::bytes() const { return Access::get_state(*this).get_bytes().get_view(); }

std::optional<TritonInfo> Code::triton() const {
  const detail::TritonKernel* kernel = Access::get_state(*this).get_triton();
  if (kernel == nullptr) return std::nullopt;
  const auto& [x, y, z] = kernel->cluster;
  TritonInfo info{kernel->version,       {},        kernel->constants,      kernel->shared_bytes,
                  kernel->scratch_bytes, {x, y, z}, kernel->is_cooperative, kernel->is_dependent};
  info.constants.insert(kernel->options.begin(), kernel->options.end());
  for (const detail::TritonArgument& argument : kernel->arguments)
    info.arguments.push_back({argument.name, argument.format_type(), argument.divisibility});
  return info;
}

const KernelInfo& Code::kernel(std::string_view name) const {
  return kernels()[look_up_symbol(Access::get_state(*this), detail::SymbolKind::kernel, name)];
}

const GlobalInfo& Code::global(std::string_view name) const {
  return globals()[look_up_symbol(Access::get_state(*this), detail::SymbolKind::global, name)];
}

std::span<const VariableInfo> Code::find_parameter_types(const KernelInfo& kernel) const {
  return detail::find_parameter_types(Access::get_state(*this), kernel, detail::TypeDetail::full);
}

const VariableInfo* Code::find_global_type(const GlobalInfo& global) const {
  return detail::find_global_type(Access::get_state(*this), global, detail::TypeDetail::full);
}

Image Image::open(const std::filesystem::path& path, const SourceOptions& source) {
  return Access::wrap<Image>(detail::open_image(path, source));
}

Image Image::from_bytes(std::span<const std::byte> bytes, std::string_view name) {
  return Access::wrap<Image>(detail::copy_image(name, bytes));
}

Image Image::from_text(std::string_view text, std::string_view name) {
  return from_bytes(detail::as_bytes(text), name);
}

Image Image::from_source(std::string_view text, const SourceOptions& options, std::string_view name) {
  return Access::wrap<Image>(detail::copy_source_image(name, text, options));
}

const std::string& Image::name() const& { return Access::get_state(*this).name; }

std::vector<Image> Image::pieces() const {
  std::vector<Image> units;
  for (auto& unit : Access::get_state(*this).list_units()) units.push_back(Access::wrap<Image>(std::move(unit)));
  return units;
}

std::vector<Code> Image::codes() const {
  std::vector<Code> result;
  for (const auto& code : Access::get_state(*this).codes) result.push_back(Access::wrap<Code>(code));
  return result;
}

Code Image::select(Target device) const {
  const detail::ImageState& image = Access::get_state(*this);
  const std::string device_name = device.name();
  const std::vector<detail::SelectedUnit> units = select_units(image, device.sm, device_name);
  check_single_unit(image, units.size(), device_name);
  return Access::wrap<Code>(units.front().code);
}

const std::vector<KernelInfo>& Image::kernels() const& { return describe_image(Access::get_state(*this)).kernels; }
const std::vector<GlobalInfo>& Image::globals() const& { return describe_image(Access::get_state(*this)).globals; }
const std::vector<ReferenceInfo>& Image::references() const& {
  return describe_image(Access::get_state(*this)).references;
}

}  // namespace cumod
