#include "memory/surface.hpp"

#include "support/error.hpp"

namespace cumod::detail {

ResourcePointer create_surface(const std::shared_ptr<ContextState>& owner, const TexelFormat& format, std::size_t width,
                               std::size_t height) {
  ContextState& context = *owner;
  const RelaxedCaptureContextScope scope(context);
  context.limit_deferred_releases(ContextState::MemoryKind::device);
  auto surface = std::make_shared<SurfaceState>(owner, Resource::Kind::surface, 0);
  surface->format = format;
  surface->width = width;
  surface->height = height;
  const CUDA_ARRAY3D_DESCRIPTOR descriptor{width, height, 0, format.format, format.channels, CUDA_ARRAY3D_SURFACE_LDST};
  const auto create = [&] { return cuda().cuArray3DCreate.call_unchecked(&surface->array, &descriptor); };
  const CUresult result = height == 0 ? CUDA_ERROR_INVALID_VALUE : context.call_with_memory_retry(create);
  if (result == CUDA_ERROR_INVALID_VALUE) {
    const auto get_attribute = [&](CUdevice_attribute attribute) {
      return call_for_result(cuda().cuDeviceGetAttribute, attribute, context.get_device().handle);
    };
    throw_error(ErrorCode::does_not_fit, "An array of {} x {} texels is empty or too large: {} allows {} x {}.", width,
                height, context.get_device().description, get_attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_WIDTH),
                get_attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE2D_HEIGHT));
  }
  cuda().cuArray3DCreate.check(result);
  get_device_allocator(context).add_array(surface->get_array_bytes());
  get_device_allocator(context).enforce_bound();
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_ARRAY;
  resource.res.array.hArray = surface->array;
  surface->value =
      context.call_with_memory_retry([&] { return call_for_result(cuda().cuSurfObjectCreate, &resource); });
  return surface;
}

void check_sampling(const Sampling& sampling, const TexelFormat& texel) {
  const bool is_float = texel.format == CU_AD_FORMAT_FLOAT;
  if (sampling.normalized_values && !is_float && texel.size_bytes / texel.channels > 2) {
    throw_error(ErrorCode::invalid_argument, "Sampling::normalized_values works only on 8- and 16-bit integers.");
  }
  if (sampling.linear && !is_float && !sampling.normalized_values) {
    throw_error(ErrorCode::invalid_argument,
                "Sampling::linear needs float texels, or integers with Sampling::normalized_values.");
  }
  const bool is_repeating =
      sampling.outside == CU_TR_ADDRESS_MODE_WRAP || sampling.outside == CU_TR_ADDRESS_MODE_MIRROR;
  if (is_repeating && !sampling.normalized_coordinates) {
    throw_error(ErrorCode::invalid_argument,
                "Wrapping and mirroring need Sampling::normalized_coordinates; otherwise the GPU clamps.");
  }
}

CUDA_TEXTURE_DESC describe_sampling(const Sampling& sampling) {
  CUDA_TEXTURE_DESC descriptor{};
  std::ranges::fill(descriptor.addressMode, sampling.outside);
  descriptor.filterMode = sampling.linear ? CU_TR_FILTER_MODE_LINEAR : CU_TR_FILTER_MODE_POINT;
  if (sampling.normalized_coordinates) descriptor.flags |= CU_TRSF_NORMALIZED_COORDINATES;
  if (!sampling.normalized_values) descriptor.flags |= CU_TRSF_READ_AS_INTEGER;
  return descriptor;
}

CUtexObject get_texture_object(const SurfaceState& surface, const Sampling& sampling) {
  const RelaxedCaptureContextScope scope(*surface.context);
  const std::scoped_lock lock(surface.mutex);
  for (const auto& [existing, object] : surface.textures) {
    if (existing == sampling) return object;
  }
  CUDA_RESOURCE_DESC resource{};
  resource.resType = CU_RESOURCE_TYPE_ARRAY;
  resource.res.array.hArray = surface.array;
  const CUDA_TEXTURE_DESC descriptor = describe_sampling(sampling);
  const auto create = [&] { return call_for_result(cuda().cuTexObjectCreate, &resource, &descriptor, nullptr); };
  return surface.textures.emplace_back(sampling, surface.context->call_with_memory_retry(create)).second;
}

CUDA_MEMCPY2D describe_array_copy(const SurfaceState& surface, std::size_t count, std::size_t texel_bytes) {
  if (count != surface.width * surface.height || texel_bytes != surface.format.size_bytes) {
    throw_error(ErrorCode::invalid_argument, "Got {} texels of {} bytes, but the array has {} x {} of {} bytes.", count,
                texel_bytes, surface.width, surface.height, surface.format.size_bytes);
  }
  CUDA_MEMCPY2D copy{};
  copy.WidthInBytes = copy.srcPitch = copy.dstPitch = surface.width * texel_bytes;
  copy.Height = surface.height;
  return copy;
}

}  // namespace cumod::detail
