#include <cumod/texture.hpp>

#include "api/handles.hpp"
#include "memory/host_transfer.hpp"
#include "memory/resource.hpp"
#include "memory/surface.hpp"

namespace cumod {
namespace detail {
namespace {

const SurfaceState& get_surface_state(const Surface& surface) {
  return static_cast<const SurfaceState&>(*Access::get_state(surface).current);
}

}  // namespace
}  // namespace detail

using detail::Access;
using detail::cuda;
using detail::get_surface_state;

CUtexObject Texture::native() const { return Access::get_state(*this).current->expose(); }
CUsurfObject Surface::native() const { return get_surface_state(*this).expose(); }

CUarray Surface::native_array() const {
  get_surface_state(*this).expose();
  return get_surface_state(*this).array;
}

std::size_t Surface::get_texel_count() const {
  return get_surface_state(*this).width * get_surface_state(*this).height;
}

Texture Surface::texture(const Sampling& sampling) const {
  const auto& surface = get_surface_state(*this);
  detail::check_sampling(sampling, surface.format);
  auto texture = std::make_shared<detail::TextureState>();
  texture->context = surface.context;
  texture->kind = detail::Resource::Kind::texture;
  texture->value = detail::get_texture_object(surface, sampling);
  texture->usage = surface.usage;
  texture->surface = {Access::get_state(*this).current, &surface};
  texture->sampling = sampling;
  return detail::wrap_resource<Texture>(std::move(texture));
}

void Surface::write_texels(const void* source, std::size_t count, std::size_t texel_bytes, const Stream& stream) const {
  const auto& surface = get_surface_state(*this);
  CUDA_MEMCPY2D copy = detail::describe_array_copy(surface, count, texel_bytes);
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.dstArray = surface.array;
  const detail::StreamScope stream_scope(*surface.context, detail::to_stream_ref(stream));
  stream_scope.retain_if_capturing(Access::get_state(*this).current);
  call_with_stable_source(stream_scope, {static_cast<const std::byte*>(source), count * texel_bytes},
                          [&](const void* staged) {
                            copy.srcHost = staged;
                            cuda().cuMemcpy2DAsync(&copy, stream_scope.get_native());
                          });
}

void Surface::read_texels(void* destination, std::size_t count, std::size_t texel_bytes, const Stream& stream) const {
  const auto& surface = get_surface_state(*this);
  CUDA_MEMCPY2D copy = detail::describe_array_copy(surface, count, texel_bytes);
  copy.srcMemoryType = CU_MEMORYTYPE_ARRAY;
  copy.srcArray = surface.array;
  copy.dstMemoryType = CU_MEMORYTYPE_HOST;
  copy.dstHost = destination;
  detail::StreamScope stream_scope(*surface.context, detail::to_stream_ref(stream));
  stream_scope.prepare_to_wait("read a surface");
  const detail::RelaxedCapture relaxed;
  cuda().cuMemcpy2DAsync(&copy, stream_scope.get_native());
  stream_scope.synchronize();
  stream_scope.end_and_report_errors();
}

}  // namespace cumod
