#include "support/references.hpp"

#include "unit/fixture.hpp"

namespace {

struct ReferencesFixture {
  fake_driver::Session session;
  cumod::Context gpu = cumod::Context::primary(0);
  cumod::Module module = gpu.load(cumod::Image::from_text(test::references_ptx, "references.ptx"));
  cumod::Kernel sample = module.kernel("sample");
  cumod::Buffer<float> result = gpu.allocate<float>(1);

  cumod::Texture create_texture() const { return gpu.surface<float>(2, 1).texture(); }
};

/// Returns PTX with a parent that launches the kernel `child` of `test::references_ptx`.
std::string make_reference_parent_ptx(const std::string& child) {
  return test::references_ptx + R"(
.extern .func (.param .b32 status) __cudaCDP2LaunchDeviceV2(.param .b64 buffer, .param .b64 stream);
.visible .entry parent() {
  .reg .b64 function;
  .param .b32 status;
  .param .b64 buffer;
  .param .b64 stream;
  mov.u64 function, )" +
         child + R"(;
  st.param.b64 [buffer], function;
  st.param.b64 [stream], 0;
  call (status), __cudaCDP2LaunchDeviceV2, (buffer, stream);
  ret;
})";
}

}  // namespace

TEST_CASE("PTX and its cubin list the same references for the module and for each kernel") {
  const cumod::Image ptx = cumod::Image::from_text(test::references_ptx);
  for (const cumod::Image& image : {ptx, cumod::compile(ptx, {90})}) {
    std::map<std::string, cumod::ReferenceKind> kinds;
    for (const cumod::ReferenceInfo& reference : image.references()) kinds.emplace(reference.name(), reference.kind);
    CHECK(kinds == decltype(kinds){{"input", cumod::ReferenceKind::texture},
                                   {"unused", cumod::ReferenceKind::texture},
                                   {"ns::output", cumod::ReferenceKind::surface}});
    const cumod::Code code = image.codes().at(0);
    CHECK_FALSE(code.relocatable());
    CHECK(code.globals().empty());
    CHECK(code.kernel("sample").references == std::vector<std::string>{"input"});
    CHECK(code.kernel("store").references == std::vector<std::string>{"_ZN2ns6outputE"});
    CHECK(code.kernel("idle").references.empty());
  }
}

TEST_CASE("inspect lists references") {
  const test::TemporaryDirectory directory;
  const test::Path file = directory.write("references.ptx", test::references_ptx);
  const std::string table = test::run({CUMOD_TOOL, "inspect", file}).output;
  CHECK_CONTAINS(table, "surface                ns::output\n");
  CHECK_CONTAINS(table, "sample(8 bytes)  [uses input]");
  const std::string json = test::run({CUMOD_TOOL, "inspect", file, "--json", "--name", "output"}).output;
  CHECK_CONTAINS(json, R"("references":[{"name":"ns::output","symbol":"_ZN2ns6outputE","kind":"surface"}])");
}

TEST_CASE_FIXTURE(ReferencesFixture, "a launch requires only the references of its kernel to be bound") {
  module.kernel("idle")({});
  CHECK_ERROR(sample({}, result), invalid_argument, "sample", "references.ptx", "\"input\"", "bind_texture");
  module.bind_texture("input", create_texture());
  sample({}, result);
  CHECK_ERROR(module.kernel("store")({}, 1U), invalid_argument, "\"ns::output\"");
  module.bind_surface("ns::output", gpu.surface<unsigned>(2, 1));
  module.kernel("store")({}, 1U);
  gpu.synchronize();
  CHECK(fake_driver::get_launches().size() == 3);
}

TEST_CASE_FIXTURE(ReferencesFixture, "a binding retains its array until it is replaced or the module is dropped") {
  const auto count_arrays = [&] {
    gpu.release_dropped();
    return fake_driver::count_live_objects("array");
  };
  module.bind_texture("input", create_texture());
  module.bind_surface("ns::output", gpu.surface<unsigned>(2, 1));
  CHECK(count_arrays() == 2);
  sample({}, result);
  module.bind_texture("input", create_texture());
  CHECK(count_arrays() == 2);
  module = {};
  CHECK(count_arrays() == 2);
  sample = {};
  CHECK(count_arrays() == 0);
}

TEST_CASE_FIXTURE(ReferencesFixture, "binding rejects a wrong name, kind or context") {
  const cumod::Texture texture = create_texture();
  CHECK_ERROR(module.bind_texture("inpt", texture), not_found, "reference \"inpt\"", "Did you mean \"input\"");
  CHECK_ERROR(module.bind_texture("ns::output", texture), wrong_kind, "a surface reference", "bind_surface");
  CHECK_ERROR(module.bind_texture("sample", texture), wrong_kind, "a kernel");
  CHECK_ERROR(module.global("input"), wrong_kind, "a texture reference", "bind_texture");
  CHECK_ERROR(module.bind_texture("input", {}), invalid_argument, "empty");
  CHECK_ERROR(module.bind_texture("input", cumod::Context::primary(1).surface<float>(2, 1).texture()), wrong_context,
              "\"input\"");
  fake_driver::fail_next("cuTexRefSetArray", CUDA_ERROR_NOT_SUPPORTED);
  CHECK_THROWS_AS(module.bind_texture("input", texture), cumod::Error);
  CHECK_ERROR(sample({}, result), invalid_argument, "\"input\"");
}

TEST_CASE_FIXTURE(ReferencesFixture, "a kernel that uses a reference is rejected under stream capture") {
  module.bind_texture("input", create_texture());
  const cumod::Stream stream = gpu.stream();
  fake_driver::begin_capture(stream.native());
  CHECK_ERROR(sample({.stream = stream}, result), capture, "\"input\"", "CUDA graphs");
  fake_driver::drop_captured_graph();
  gpu.release_dropped();
}

TEST_CASE_FIXTURE(ReferencesFixture, "a batch launches a kernel that uses a reference outside its graph") {
  constexpr int launch_count = 20;
  cumod::Batch batch(gpu);
  CHECK_ERROR(batch.launch(sample, {}, result), invalid_argument, "\"input\"");
  module.bind_texture("input", create_texture());
  for (int submission = 0; submission < launch_count; ++submission) {
    for (int index = 0; index < launch_count; ++index) batch.launch(sample, {}, result);
    batch.submit();
  }
  gpu.synchronize();
  CHECK(fake_driver::get_launches().size() == launch_count * launch_count);
  CHECK(fake_driver::count_calls("cuGraphAddKernelNode") == 0);

  const cumod::Stream stream = gpu.stream();
  batch.launch(module.kernel("idle"), {});
  batch.launch(sample, {}, result);
  const int call_count = fake_driver::count_calls("cuLaunchKernel");
  fake_driver::begin_capture(stream.native());
  CHECK_ERROR(batch.submit(stream), capture, "\"input\"");
  fake_driver::drop_captured_graph();
  CHECK(fake_driver::count_calls("cuLaunchKernel") == call_count);
  batch.clear();
}

TEST_CASE("a module is rejected if a child kernel uses a reference") {
  const fake_driver::Session session;
  const cumod::Context gpu = cumod::Context::primary(0);
  CHECK_ERROR(gpu.load(cumod::Image::from_text(make_reference_parent_ptx("sample"))), unsupported, "sample in",
              "child kernel", "\"input\"");
  const cumod::Module module = gpu.load(cumod::Image::from_text(make_reference_parent_ptx("idle")));
  CHECK(module.kernel("parent").info().launches_children);
  CHECK(module.kernel("parent").info().references.empty());
}

SCENARIO_BODY(missing_reference_api) {
  const ReferencesFixture fixture;
  fixture.module.kernel("idle")({});
  test::print_error([&] { fixture.module.bind_texture("input", fixture.create_texture()); });
}

TEST_CASE("a driver without the reference API fails only the binding") {
  const auto result = test::run_in_new_process("missing_reference_api", {"FAKE_DRIVER_ABSENT=cuTexRefSetArray"});
  CHECK_CONTAINS(result.output, "Cannot bind \"input\" in references.ptx");
}
