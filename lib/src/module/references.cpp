#include "module/references.hpp"

#include "format/call_graph.hpp"
#include "image/lookup.hpp"
#include "memory/surface.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// The reference API is deprecated, so a newer driver may lack it.
bool has_reference_api(ReferenceKind kind) {
  const Driver& driver = cuda();
  if (kind == ReferenceKind::surface)
    return driver.cuModuleGetSurfRef.is_available() && driver.cuSurfRefSetArray.is_available();
  return driver.cuModuleGetTexRef.is_available() && driver.cuTexRefSetArray.is_available() &&
         driver.cuTexRefSetAddressMode.is_available() && driver.cuTexRefSetFilterMode.is_available() &&
         driver.cuTexRefSetFlags.is_available();
}

/// Sets the array last, so that the reference keeps its previous array after a failure.
void set_texture(CUtexref reference, const TextureState& texture) {
  const CUDA_TEXTURE_DESC descriptor = describe_sampling(texture.sampling);
  for (const int dimension : {0, 1})
    cuda().cuTexRefSetAddressMode(reference, dimension, descriptor.addressMode[dimension]);
  cuda().cuTexRefSetFilterMode(reference, descriptor.filterMode);
  cuda().cuTexRefSetFlags(reference, descriptor.flags);
  cuda().cuTexRefSetArray(reference, texture.surface->array, CU_TRSA_OVERRIDE_FORMAT);
}

}  // namespace

void bind_reference(const NativeModule& module, const ReferenceInfo& reference, ResourcePointer resource) {
  ContextState& context = *module.get_context();
  const RelaxedCaptureContextScope scope(context);
  if (!resource->is_accessible_from(context)) {
    resource->context->check_alive();
    throw_error(ErrorCode::wrong_context, "Cannot bind {} in {} to {} of {}: the module is loaded in {}.",
                quote_string(reference.name()), module.get_name(), resource->describe(), resource->context->get_name(),
                context.get_name());
  }
  if (!has_reference_api(reference.kind)) {
    throw_error(ErrorCode::unsupported,
                "Cannot bind {} in {}: the driver for CUDA {} lacks the deprecated reference API. Pass a Texture or "
                "Surface as a kernel argument.",
                quote_string(reference.name()), module.get_name(), format_version(cuda().version));
  }
  ReferenceBindings& bindings = module.get_reference_bindings();
  const std::scoped_lock lock(bindings.mutex);
  const char* symbol = reference.symbol.c_str();
  if (reference.kind == ReferenceKind::texture) {
    set_texture(call_for_result(cuda().cuModuleGetTexRef, module.get_native(), symbol),
                static_cast<const TextureState&>(*resource));
  } else {
    cuda().cuSurfRefSetArray(call_for_result(cuda().cuModuleGetSurfRef, module.get_native(), symbol),
                             static_cast<const SurfaceState&>(*resource).array, 0);
  }
  resource.swap(bindings.resources[reference.symbol]);  // The previous resource is dropped after the unlock.
  if (resource) propagate_exposure(module, *resource);
}

void propagate_exposure(const NativeModule& module, const Resource& resource) {
  if (module.get_usage().is_exposed) resource.expose();
}

void check_child_references(const CodeState& code) {
  const Description& description = code.get_description();
  if (description.references.empty() || !description.dynamic_parallelism || code.get_kind() != CodeKind::cubin) return;
  std::vector<std::size_t> child_indices;
  try {
    child_indices = read_launch_graph(Elf(code.get_bytes().get_view()), description).child_indices;
  } catch (const Error& error) {
    rethrow_with_prefix(code.get_name() + " ", error);
  }
  for (const std::size_t index : child_indices) {
    const KernelInfo& child = description.kernels[index];
    if (child.references.empty()) continue;
    throw_error(ErrorCode::unsupported,
                "{} in {} is a child kernel (dynamic parallelism) and may use {}, but references work only in kernels "
                "that the host launches. Pass a texture or surface object as an argument.",
                escape_string(child.signature()), code.get_name(), describe_references(child.references));
  }
}

}  // namespace cumod::detail
