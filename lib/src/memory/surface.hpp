#pragma once

#include <cumod/texture.hpp>

#include "memory/memory_pools.hpp"
#include "memory/resource.hpp"

namespace cumod::detail {

/// A two-dimensional CUDA array with its surface object and texture objects.
struct SurfaceState : TrackedResource {
  using TrackedResource::TrackedResource;
  ~SurfaceState() {
    if (array == nullptr) return;
    get_device_allocator(*context).remove_array(get_array_bytes());
    context->defer_release(ContextState::MemoryKind::device, get_array_bytes(), *usage,
                           [owned = array, object = value, texture_objects = std::move(textures)] {
                             if (object != 0) cuda().cuSurfObjectDestroy.call_unchecked(object);
                             for (const auto& entry : texture_objects)
                               cuda().cuTexObjectDestroy.call_unchecked(entry.second);
                             cuda().cuArrayDestroy.call_unchecked(owned);
                           });
  }

  /// An estimate: the driver pads an array to whole tiles.
  std::size_t get_array_bytes() const {
    return round_up<std::size_t>(width * format.size_bytes, 64) * round_up<std::size_t>(height, 128);
  }

  CUarray array = nullptr;
  TexelFormat format{};
  std::size_t width = 0;
  std::size_t height = 0;
  mutable std::mutex mutex;
  mutable std::vector<std::pair<Sampling, CUtexObject>> textures;  ///< One for each `Sampling` in use.
};

/// A texture object, which keeps its array alive.
struct TextureState : Resource {
  std::shared_ptr<const SurfaceState> surface;
  Sampling sampling;
};

/// Throws `does_not_fit` or `out_of_memory`.
ResourcePointer create_surface(const std::shared_ptr<ContextState>& owner, const TexelFormat& format, std::size_t width,
                               std::size_t height);

/// Throws `invalid_argument` if the hardware cannot sample texels of the format `texel` with `sampling`.
void check_sampling(const Sampling& sampling, const TexelFormat& texel);

/// Returns `sampling` in the driver's terms.
CUDA_TEXTURE_DESC describe_sampling(const Sampling& sampling);

/// Creates the texture object for `sampling` on first use.
CUtexObject get_texture_object(const SurfaceState& surface, const Sampling& sampling);

/// Describes a copy of the whole array. Throws `invalid_argument` unless `count` and `texel_bytes` match it.
CUDA_MEMCPY2D describe_array_copy(const SurfaceState& surface, std::size_t count, std::size_t texel_bytes);

}  // namespace cumod::detail
