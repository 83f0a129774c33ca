#pragma once

#include <cuda.h>

#include <array>

#include <cumod/export.hpp>
#include <cumod/memory.hpp>

namespace cumod {
namespace detail {

struct TexelFormat {
  CUarray_format format;
  unsigned channels;
  std::size_t size_bytes;
};

template <class T>
constexpr TexelFormat get_texel_format() {
  if constexpr (std::is_same_v<T, float>) {
    return {CU_AD_FORMAT_FLOAT, 1, sizeof(T)};
  } else if constexpr (std::is_integral_v<T>) {
    static_assert(sizeof(T) <= 4, "A channel has at most 32 bits.");
    constexpr std::array signed_formats{CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_SIGNED_INT32};
    constexpr std::array unsigned_formats{CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16,
                                          CU_AD_FORMAT_UNSIGNED_INT32};
    return {(std::is_signed_v<T> ? signed_formats : unsigned_formats)[sizeof(T) / 2], 1, sizeof(T)};
  } else {
    constexpr TexelFormat channel = [] {
      if constexpr (requires { typename T::value_type; }) {
        return get_texel_format<typename T::value_type>();
      } else {
        return get_texel_format<decltype(T::x)>();
      }
    }();
    constexpr unsigned channels = sizeof(T) / channel.size_bytes;
    static_assert(channels == 1 || channels == 2 || channels == 4, "A texel has 1, 2 or 4 channels.");
    return {channel.format, channels, sizeof(T)};
  }
}

}  // namespace detail

/// How a kernel reads a texture.
struct Sampling {
  bool linear = false;                  ///< Interpolates between texels. Needs floats, or `normalized_values`.
  bool normalized_coordinates = false;  ///< Coordinates run from 0 to 1.
  bool normalized_values = false;       ///< 8- and 16-bit integers are read as floats from 0 or -1 to 1.
  CUaddress_mode outside = CU_TR_ADDRESS_MODE_CLAMP;  ///< Wrapping and mirroring need `normalized_coordinates`.

  friend bool operator==(const Sampling&, const Sampling&) = default;
};

/// A read-only view of a two-dimensional array, which kernels take as a `cudaTextureObject_t`.
class CUMOD_EXPORT Texture : public detail::ResourceHandle {
 public:
  /// Returns the `CUtexObject`. Its release then waits for all streams, as after `Memory::address`.
  CUtexObject native() const;
};

/// A two-dimensional array, which kernels take as a `cudaSurfaceObject_t`. It is ordered and released like a buffer.
class CUMOD_EXPORT Surface : public detail::ResourceHandle {
 public:
  /// Returns the `CUsurfObject`. Its release then waits for all streams, as after `Memory::address`.
  CUsurfObject native() const;
  /// Returns the `CUarray`, with the same effect on its release.
  CUarray native_array() const;

  /// Returns a texture that reads this array with `sampling`, and keeps the array alive. Throws `invalid_argument` if
  /// the texel format does not support `sampling`.
  [[nodiscard]] Texture texture(const Sampling& sampling = {}) const;

  /// Queues a write of all `texels`, in row-major order, in `stream`. Throws `invalid_argument` unless their count and
  /// size match the array.
  template <std::ranges::contiguous_range Range>
  void write(const Range& texels, const Stream& stream = {}) const {
    write_texels(std::ranges::data(texels), std::ranges::size(texels), sizeof(*std::ranges::data(texels)), stream);
  }

  /// Returns all texels in row-major order, and synchronizes `stream`. Throws `invalid_argument` unless `Texel` has the
  /// size of the array's texels, and `context_lost` or `child_launch_failed` from earlier work.
  template <class Texel>
  std::vector<Texel> download(const Stream& stream = {}) const {
    std::vector<Texel> texels(get_texel_count());
    read_texels(texels.data(), texels.size(), sizeof(Texel), stream);
    return texels;
  }

 private:
  std::size_t get_texel_count() const;
  void write_texels(const void* source, std::size_t count, std::size_t texel_bytes, const Stream& stream) const;
  void read_texels(void* destination, std::size_t count, std::size_t texel_bytes, const Stream& stream) const;
};

}  // namespace cumod
