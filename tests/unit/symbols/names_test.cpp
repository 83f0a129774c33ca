#include "support/test.hpp"

namespace {

cumod::Code open_sm_90_code(const char* name) { return cumod::Image::open(test::get_module_path(name)).select({90}); }

TEST_CASE("source names find templates, statics and anonymous namespaces, with and without -rdc") {
  for (const char* file : {"basics_90.cubin", "basics_rdc.fatbin", "basics_ptx.ptx"}) {
    CAPTURE(file);
    const cumod::Code code = open_sm_90_code(file);
    for (const char* name : {"ns::scale<float>", "ns::scale<double>", "file_local", "anonymous", "plain"}) {
      CHECK(code.kernel(name).name() == name);
      CHECK(&code.kernel(code.kernel(name).symbol) == &code.kernel(name));
    }
    for (const char* name : {"hidden", "nameless", "ns::level", "seed<double>"})
      CHECK(code.global(name).name() == name);
  }
}

TEST_CASE("spacing and the position of const do not matter") {
  const cumod::Code code = open_sm_90_code("basics_90.cubin");
  CHECK(code.kernel("::ns::scale< float >").symbol == "_ZN2ns5scaleIfEEvPT_S1_i");
  CHECK(code.kernel("saxpy(float, const float *, float *, int32_t)").symbol == "_Z5saxpyfPKfPfi");
  CHECK(code.kernel("fill(int*, int)").symbol == "_Z4fillPii");
}

TEST_CASE("an ambiguous name lists the candidates") {
  const cumod::Code code = open_sm_90_code("basics_90.cubin");
  CHECK_ERROR(code.kernel("fill"), ambiguous_name, "fill(int*, int)", "fill(float*, float)");
  CHECK_ERROR(code.kernel("ns::scale"), ambiguous_name, "ns::scale<float>", "ns::scale<double>");
}

TEST_CASE("the error for an unknown name suggests the closest match") {
  const cumod::Code code = open_sm_90_code("basics_90.cubin");
  CHECK_ERROR(code.kernel("saxpi"), not_found, "basics_90.cubin has no kernel \"saxpi\". Did you mean \"saxpy\"?");
  CHECK_ERROR(code.global("level"), not_found, "Did you mean \"ns::level\"?");
  CHECK_ERROR(code.kernel("ns::scale<int>"), not_found, "ns::scale<float>");
}

TEST_CASE("the error for a symbol of the wrong kind names the actual kind") {
  const cumod::Code code = open_sm_90_code("basics_90.cubin");
  CHECK_ERROR(code.kernel("helper"), wrong_kind, "a __device__ function");
  CHECK_ERROR(code.kernel("weights"), wrong_kind, "a __constant__ variable");
  CHECK_ERROR(code.global("saxpy"), wrong_kind, "a kernel");
  CHECK_ERROR(open_sm_90_code("basics_ptx.ptx").global("partial"), wrong_kind, "a __shared__ variable");
  CHECK_ERROR(code.global("partial"), not_found, "A __shared__ variable has no symbol");
}

TEST_CASE("escape_unprintable escapes control characters and invalid UTF-8 only") {
  CHECK(cumod::escape_unprintable("caf\xC3\xA9\x1B\xFF") == "caf\xC3\xA9\\x1b\\xff");
}

TEST_CASE("ABI tags are not part of a name") {
  const std::string ptx = test::make_counter_ptx(1, 0, R"(.visible .global .u32 _ZN3app5totalB5cxx11E;
    .visible .entry _ZN3app3addB2v7B3abcEPi(.param .u64 p) { ret; })");
  const cumod::Code code = cumod::Image::from_text(ptx).select({90});
  for (const char* name : {"app::add", "app::add(int*)", "app::add[abi:v7][abi:abc]"})
    CHECK(code.kernel(name).signature() == "app::add(int*)");
  CHECK(code.global("app::total").size_bytes == 4);
}

TEST_CASE("a name may contain dollar signs") {
  const cumod::Image ptx = cumod::Image::from_text(test::make_counter_ptx(1, 0, R"(.visible .global .u32 row$stride;
    .global .b8 $str$1[2]; .global .b8 _$_str[2];
    .visible .entry sum$LT$str$GT$() { ret; }
    .visible .entry $first() { ret; }
    .visible .entry _ZN3app7a$LT$b$Ev() { ret; })"));
  for (const cumod::Code& code : {ptx.select({90}), cumod::compile(ptx, {90}).select({90})}) {
    for (const char* name : {"sum$LT$str$GT$", "$first", "app::a$LT$b$"}) CHECK(code.kernel(name).name() == name);
    CHECK(code.global("row$stride").size_bytes == 4);
    CHECK(code.globals().size() == 2);
  }
}

TEST_CASE("the constants of the toolkit's headers are not listed as globals") {
  const cumod::Image source = cumod::Image::from_text(R"(#include <cooperative_groups.h>
    namespace cuda { __device__ char own; }
    __device__ unsigned rank;
    __global__ void store_rank() { cuda::own = rank = cooperative_groups::this_thread_block().thread_rank(); })");
  const cumod::Code code = cumod::compile(source, {90}).select({90});
  CHECK(code.globals().size() == 2);
  CHECK(code.global("cuda::own").size_bytes == 1);
}

}  // namespace
