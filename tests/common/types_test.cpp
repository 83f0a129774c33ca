#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <vector_types.h>

#include "common/fixture.hpp"
#include "support/plugins.hpp"

namespace {

struct HostItem {
  int id;
  float mass;
};

struct TypedModule : AnyDriver {
  template <class T>
  cumod::Buffer<T> allocate() const {
    return gpu.upload(std::vector<T>(4));
  }

  cumod::Module typed = gpu.load(test::get_module_path("typed.fatbin"));
};

/// A registry with the plugin "p", which is compiled from source.
struct TypedPlugin : AnyDriver {
  cumod::Changes replace(const std::string& source) {
    plugins.add("p", cumod::Image::from_source(source));
    return plugins.refresh();
  }
  /// Returns the messages of a reload.
  std::string reload(const std::string& source) { return test::format_resets(replace(source)); }
  template <class T>
  cumod::Global<T> get_global(const std::string& name) {
    return plugins.global<T>(gpu, "p", name);
  }

  test::TemporaryDirectory directory;
  cumod::Registry plugins{directory.path(), {.watch = false}};
};

TEST_CASE_FIXTURE(TypedModule, "the scalars and globals of extern C code are checked by type") {
  const cumod::Kernel scale = typed.kernel("scale");
  const auto out = allocate<float>();
  CHECK_ERROR(scale({}, out, 2), invalid_argument, "argument 2 (gain) is an int", "takes a float");
  CHECK_ERROR(scale({}, allocate<int>(), 2.0F), invalid_argument, "argument 1 (out) is an int*", "takes a float*");
  CHECK_ERROR(scale({}, allocate<__half>(), 2.0F), invalid_argument, "is a __half*");
  CHECK_ERROR(typed.kernel<void(float*, int)>("scale"), invalid_argument, "(gain)");
  CHECK_ERROR(typed.global<int>("level"), invalid_argument, "level", "is a float", "requested type is an int");
  CHECK_ERROR(typed.global<int*>("cursor"), invalid_argument, "is a float*", "an int*");
  CHECK_ERROR(typed.global<float[]>("items"), invalid_argument, "is an Item[4]", "element type is a float");
  CHECK(typed.global<HostItem[]>("items").size() == 4);
  CHECK(typed.global<std::array<HostItem, 2>>("item_pair").size() == 2);
  CHECK(typed.global<CUdeviceptr>("cursor").size() == 1);
  CHECK(typed.global("level").size() == 4);
  typed.global<float>("level").write(4);
  scale({}, out, 2.0F);
  if (CUMOD_NEEDS_GPU) CHECK(out.download()[0] == 11);
}

TEST_CASE_FIXTURE(TypedModule, "half, bfloat16 and fp8 are distinct types, and unsigned integers carry their bits") {
  const cumod::Kernel convert = typed.kernel("convert");
  const auto in = allocate<__half>();
  const auto out = allocate<__nv_bfloat16>();
  const auto packed = allocate<__nv_fp8_e4m3>();
  const __half bias = 1.5F;
  CHECK_ERROR(convert({}, allocate<float>(), out, packed, bias), invalid_argument, "(in) is a float*", "const __half*");
  CHECK_ERROR(convert({}, out, out, packed, bias), invalid_argument, "(in) is a __nv_bfloat16*");
  CHECK_ERROR(convert({}, allocate<short>(), out, packed, bias), invalid_argument, "(in) is a short*");
  CHECK_ERROR(convert({}, in, out, allocate<__nv_fp8_e5m2>(), bias), invalid_argument, "(packed) is a __nv_fp8_e5m2*");
  CHECK_ERROR(convert({}, in, out, packed, __nv_bfloat16(1.5F)), invalid_argument, "(bias) is a __nv_bfloat16");
  convert({}, allocate<std::uint16_t>(), allocate<std::byte>(), allocate<std::uint8_t>(), std::uint16_t{0});
  convert({}, allocate<__half2>(), out, packed, bias);
  if (CUMOD_NEEDS_GPU) CHECK(static_cast<float>(out.download()[0]) == 1.5F);
}

TEST_CASE_FIXTURE(TypedModule, "the size of a struct behind a pointer is checked") {
  const cumod::Kernel weigh = typed.kernel("weigh");
  const auto out = allocate<HostItem>();
  const auto vectors = gpu.upload(std::vector<float>{0, 0, 0, 3});
  struct Large {
    int values[4];
  };
  CHECK_ERROR(weigh({}, allocate<Large>(), HostItem{}, vectors), invalid_argument, "a struct of 16 bytes",
              "an Item* (to a struct of 8 bytes)");
  CHECK_ERROR(weigh({}, out, HostItem{}, allocate<int4>()), invalid_argument, "(vectors)", "vector of 4 int");
  CHECK_ERROR(weigh({}, out, HostItem{}, allocate<float2>()), invalid_argument, "vector of 2 float");
  weigh({}, out, HostItem{7, 2}, vectors);
  typed.kernel("copy_byte")({}, allocate<double>(), vectors);
  if (CUMOD_NEEDS_GPU) CHECK(out.download()[0].mass == 6);
}

TEST_CASE_FIXTURE(AnyDriver, "cuModuleLoad loads each format with a type section" * doctest::skip(!CUMOD_NEEDS_GPU)) {
  const auto scope = gpu.push_current();
  const test::TemporaryDirectory directory;
  const auto source = cumod::Image::from_source("extern \"C\" __global__ void plain(int* out) { *out = 1; }");
  for (const test::Path& path :
       {test::get_module_path("basics.fatbin"), test::get_module_path("basics_ptx.ptx"),
        directory.write("plain.cubin", test::compile_to_cubin_bytes(source, gpu.device().target))}) {
    CAPTURE(path);
    REQUIRE(test::count_occurrences(test::read_file(path), "// cumod types 1") == 1);
    CUmodule module = cumod::detail::call_for_result(cuda().cuModuleLoad, path.c_str());
    CHECK(cumod::detail::call_for_result(cuda().cuModuleGetFunction, module, "plain") != nullptr);
    cuda().cuModuleUnload(module);
  }
}

TEST_CASE_FIXTURE(TypedModule, "every kind of write to a const global throws") {
  const auto limits = typed.global<int[]>("limits");
  const auto source = gpu.upload(std::vector{1, 2});
  CHECK_ERROR(limits.write({1, 2}), invalid_argument, "limits", "const");
  CHECK_ERROR(limits.fill(1), invalid_argument, "const");
  CHECK_ERROR(cumod::copy(limits, source), invalid_argument, "const");
  CHECK_ERROR(cumod::Buffer<int>(limits).slice(1, 1).fill(1), invalid_argument, "const");
  cumod::Batch batch(gpu);
  CHECK_ERROR(batch.write(limits, {1, 2}), invalid_argument, "const");
  CHECK_ERROR(batch.fill(limits, 1), invalid_argument, "const");
  CHECK_ERROR(batch.copy(limits, source), invalid_argument, "const");
  CHECK(limits.read() == std::vector{3, 5});
}

TEST_CASE_FIXTURE(TypedPlugin, "a reload that changes a layout behind a handle is refused") {
  const auto make_source = [](std::string_view settings, std::string_view item, std::string_view state) {
    return fmt::format(
        "struct Settings {{ {} }}; struct Item {{ {} }}; struct State {{ {} }}; __device__ State state;\n"
        "extern \"C\" __global__ void apply(Settings settings, Item* items) {{ items->key = settings.gain; }}",
        settings, item, state);
  };
  replace(make_source("int count; float gain;", "int key; float weight;", "int hits; float level;"));
  const cumod::Kernel apply = plugins.kernel(gpu, "p", "apply");
  const auto state = get_global<HostItem>("state");
  CHECK_CONTAINS(reload(make_source("float gain; int count;", "int key; float weight;", "int hits; float level;")),
                 "the field settings.count moved from offset 0 to offset 4");
  CHECK_CONTAINS(
      reload(make_source("int count; float gain;", "int key; float weight; double extra;", "int hits; float level;")),
      "the field items[0].extra was added at offset 8, and the struct's size changed from 8 to 16 bytes");
  CHECK_CONTAINS(reload(make_source("int count; float gain;", "int key; float weight;", "float level; int hits;")),
                 "the field state.hits moved from offset 0 to offset 4");
  CHECK(replace(make_source("int renamed; float gain;", "int key; float mass;", "int hits; float level;"))
            .replaced.size() == 1);
}

TEST_CASE_FIXTURE(TypedPlugin, "a contract keeps the layouts of its symbols, and a reference image sets them") {
  const std::string kernel = "extern \"C\" __global__ void apply(Pair pair, int* out) { *out = pair.first; }";
  const std::string original = "struct Pair { int first; float second; };" + kernel;
  const std::string swapped = "struct Pair { float second; int first; };" + kernel;
  replace(swapped);
  const auto reference = cumod::Contract::from_image(cumod::Image::from_source(original));
  CHECK_ERROR(plugins.check("p", reference), plugin_refused, "pair.first moved from offset 0 to offset 4");
  plugins.require(cumod::Contract().kernel<void(HostItem, int*)>("apply"));
  plugins.preload(gpu, "p");
  CHECK_CONTAINS(reload(original), "pair.second moved from offset 0 to offset 4");
  plugins.add("q", cumod::Image::from_source(original));
  plugins.add("r", cumod::Image::from_text(test::make_counter_ptx(1)));
  CHECK(plugins.fitting(reference) == std::vector<std::string>{"q"});
}

TEST_CASE_FIXTURE(TypedPlugin, "a struct global is migrated field by field") {
  struct OldState {
    int hits;
    float level;
    int mode;
    int limit;
    unsigned low : 3, high : 9;
    HostItem items[2];
  };
  struct NewItem {
    float mass;
    int tag;
    int id;
  };
  struct NewState {
    NewItem items[2];
    unsigned high : 9, low : 3;
    float mode;
    int limit;
    float level;
    int hits;
  };
  replace(R"(struct Item { int id; float mass; }; __device__ int retyped;
    __device__ struct { int hits; float level; int mode; int limit; unsigned low : 3, high : 9; Item items[2]; }
      state{0, 0, 0, 10};)");
  get_global<OldState>("state").write({11, 2.5F, 3, 12, 5, 300, {{1, 1.5F}, {2, 4}}});
  get_global<int>("retyped").write(7);
  CHECK(reload(R"(struct Item { float mass; int tag; int id; }; __device__ float retyped;
    __device__ struct { Item items[2]; unsigned high : 9, low : 3; float mode; int limit; float level; int hits; }
      state{{{0, 9}, {0, 8}}, 0, 0, 0.5f, 20};)") ==
        "retyped: it changed its type from int to float\n"
        "state: its field items.tag is new, its field mode changed its type from int to float and its field limit has "
        "another initial value\n");
  CHECK(get_global<float>("retyped").read() == 0);
  const NewState state = get_global<NewState>("state").read();
  CHECK(std::tuple(state.hits, state.level, state.mode, state.limit) == std::tuple(11, 2.5F, 0.5F, 20));
  CHECK(std::pair(+state.low, +state.high) == std::pair(5, 300));
  CHECK(std::tuple(state.items[0].id, state.items[0].mass, state.items[0].tag) == std::tuple(1, 1.5F, 9));
  CHECK(std::tuple(state.items[1].id, state.items[1].mass, state.items[1].tag) == std::tuple(2, 4.0F, 8));
}

TEST_CASE_FIXTURE(TypedPlugin, "a plugin with indirect calls keeps the state that cannot lead to a function") {
  struct State {
    std::uint64_t callback, context, count;
  };
  const auto make_source = [](int version) {
    return fmt::format(R"(struct Shape {{ __device__ virtual int get_area(); }};
      __device__ struct {{ int (*callback)(); void* context; unsigned long count; }} state;
      __device__ Shape* shape; __device__ int frame_count;
      __global__ void step() {{ frame_count += state.callback() + shape->get_area() + {}; }})",
                       version);
  };
  replace(make_source(1));
  get_global<State>("state").write({16, 32, 48});
  get_global<int>("frame_count").write(5);
  const std::string resets = reload(make_source(2));
  CHECK_CONTAINS(resets, "shape: it may lead to a function");
  CHECK_CONTAINS(resets, "its field callback points to a function of the old version and its field context may lead");
  const State state = get_global<State>("state").read();
  CHECK(std::tuple(state.callback, state.context, state.count) == std::tuple(0, 0, 48));
  CHECK(get_global<int>("frame_count").read() == 5);
}

}  // namespace
