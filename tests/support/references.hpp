#pragma once

#include <string>

namespace test {

/// PTX with the texture references `input` and `unused`, and the surface reference `ns::output`. `sample(float*)` reads
/// texel (1, 0) of `input` in a callee, `store(unsigned)` writes texel (1, 0) of `ns::output`, and `idle()` uses
/// neither.
inline const std::string references_ptx = R"(
.version 8.0
.target sm_75
.address_size 64
.global .texref input, unused;
.visible .global .surfref _ZN2ns6outputE;
.func (.reg .f32 value) read_texel() {
  .reg .f32 channel<3>;
  tex.2d.v4.f32.f32 {value, channel0, channel1, channel2}, [input, {1.5, 0.5}];
  ret;
}
.visible .entry sample(.param .u64 result) {
  .reg .b64 address;
  .reg .f32 texel;
  call (texel), read_texel, ();
  ld.param.u64 address, [result];
  st.f32 [address], texel;
  ret;
}
.visible .entry store(.param .u32 bits) {
  .reg .b32 texel;
  ld.param.u32 texel, [bits];
  sust.b.2d.b32.trap [_ZN2ns6outputE, {4, 0}], {texel};
  ret;
}
.visible .entry idle() { ret; }
)";

}  // namespace test
