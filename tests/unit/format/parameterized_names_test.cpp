#include <map>

#include "support/test.hpp"

TEST_CASE("a parameterized declaration defines only the variables that are referenced, as in ptxas") {
  const cumod::Image ptx = cumod::Image::from_text(R"(
.version 8.0
.target sm_75
.address_size 64
.global .u32 x<3>, plain;
.const .u16 c<20>;
.global .u64 pointer = x0;
.global .u8 unreferenced<4>;
.shared .u32 s<3>;
.entry k() {
  .reg .u32 x3;
  ld.const.u16 x3, [c12];
  st.global.u32 [x2], x3;
  st.shared.u32 [s0], x3;
  st.shared.u32 [s2], x3;
  ret;
})");
  for (const cumod::Image& image : {ptx, cumod::compile(ptx, {90})}) {
    std::map<std::string, std::size_t> sizes;
    for (const cumod::GlobalInfo& global : image.globals()) sizes.emplace(global.symbol, global.size_bytes);
    CHECK(sizes == decltype(sizes){{"c12", 2}, {"plain", 4}, {"pointer", 8}, {"x0", 4}, {"x2", 4}});
    CHECK(image.kernels().at(0).static_shared_bytes == 8);
  }
}
