#include <cumod/module.hpp>

#include "api/handles.hpp"
#include "module/module_state.hpp"

namespace cumod {

using detail::Access;

namespace {

Kernel wrap_loaded_kernel(std::shared_ptr<const detail::LoadedKernel> kernel) {
  auto slot = std::make_shared<detail::KernelSlot>();
  slot->current = std::move(kernel);
  return Access::wrap<Kernel>(std::move(slot));
}

}  // namespace

void Module::bind_texture(std::string_view name, const Texture& texture) const {
  Access::get_state(*this).bind_reference_by_name(name, Access::get_state(texture).current);
}

void Module::bind_surface(std::string_view name, const Surface& surface) const {
  Access::get_state(*this).bind_reference_by_name(name, Access::get_state(surface).current);
}

std::vector<Kernel> Module::load_kernels() const {
  const detail::ModuleState& module = Access::get_state(*this);
  std::vector<Kernel> kernels;
  for (std::size_t unit_index = 0; unit_index < module.get_unit_count(); ++unit_index) {
    const detail::LoadedModule& unit = *module.get_unit(unit_index);
    if (unit.get_code()->get_triton() != nullptr) {
      kernels.push_back(wrap_loaded_kernel(module.get_triton_launcher({unit_index})));
      continue;
    }
    for (std::size_t index = 0; index < unit.get_code()->get_description().kernels.size(); ++index)
      kernels.push_back(wrap_loaded_kernel(unit.get_kernel(index)));
  }
  return kernels;
}

Code Module::code() const { return Access::wrap<Code>(Access::get_state(*this).get_single_unit().get_code()); }
const std::string& Module::name() const& { return Access::get_state(*this).get_name(); }

CUmodule Module::native() const {
  const detail::LoadedModule& module = Access::get_state(*this).get_single_unit();
  module.mark_exposed();
  return module.get_native();
}

Context Module::context() const { return Access::wrap<Context>(Access::get_state(*this).get_context()); }

Kernel Module::find_kernel(std::string_view name,
                           std::optional<std::span<const detail::ArgumentType>> signature) const {
  return wrap_loaded_kernel(Access::get_state(*this).find_kernel(name, signature));
}

Memory Module::find_global(std::string_view name, detail::GlobalType type) const {
  return detail::wrap_resource<Memory>(Access::get_state(*this).find_global(name, type));
}

}  // namespace cumod
