#include "unit/fixture.hpp"

namespace {

using cumod::Context;
using cumod::Image;
using fake_driver::count_calls;
using fake_driver::count_live_objects;

TEST_CASE_FIXTURE(FakeDriverFixture,
                  "cubins from files load through cuModuleLoad, and all other code through cuModuleLoadData") {
  const int from_memory = count_calls("cuModuleLoadData");
  CHECK(count_calls("cuModuleLoad") == 1);
  gpu.load(test::get_module_path("basics_90.cubin"));
  CHECK(count_calls("cuModuleLoad") == 2);
  gpu.load(Image::from_text(test::read_file(test::get_module_path("basics_90.cubin"))));
  gpu.load(test::get_module_path("basics_ptx.ptx"));
  gpu.load(test::get_module_path("basics_rdc.fatbin"));
  CHECK(count_calls("cuModuleLoad") == 2);
  CHECK(count_calls("cuModuleLoadData") == from_memory + 3);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the driver gets the bytes that were checked, even if the file is rewritten") {
  const test::TemporaryDirectory directory;
  const std::string cubin = test::read_file(test::get_fixture_path("portable_nvcc13.0.cubin"));
  const Image image = Image::open(directory.write("k.cubin", cubin));
  directory.write("k.cubin", cubin.substr(0, 100));
  gpu.load(image);
  CHECK((fake_driver::get_last_image() == cubin));
  CHECK_ERROR(gpu.load(directory / "k.cubin"), invalid_image, "truncated");
  CHECK(count_calls("cuModuleLoad") == 2);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "each GPU gets the code for its architecture, or incompatible_image") {
  const Context other = Context::primary(1);
  CHECK(basics.code().target().sm == 90);
  CHECK(other.load(test::get_module_path("basics.fatbin")).code().target().sm == 80);
  CHECK_ERROR(other.load(test::get_module_path("basics_90.cubin")), incompatible_image, "Fake GPU 1 (sm_86)",
              "sm_90 (another major version)");
}

TEST_CASE_FIXTURE(FakeDriverFixture,
                  "a module's PTX identifies a __shared__ variable that has no symbol in its cubin") {
  CHECK_ERROR(basics.global("partial"), wrong_kind, "a __shared__ variable");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "globals check their sizes and ranges") {
  CHECK_ERROR(basics.global<double>("counter"), invalid_argument, "counter", "has 4 bytes", "has 8 bytes");
  CHECK_ERROR(basics.global<double[]>("weights"), invalid_argument, "36 bytes", "elements of 8 bytes");
  const auto table = basics.global<double[]>("table");
  CHECK(table.size() == 100);
  table.write_at(98, std::array{1.5, 2.5});
  CHECK(table.read_at(97, 3) == std::vector{0.0, 1.5, 2.5});
  CHECK_ERROR(table.write_at(99, std::array{1.0, 2.0}), invalid_argument, "2 elements at offset 99", "table",
              "holds 100");
  CHECK_ERROR(table.read_at(1, ~std::size_t{0}), invalid_argument, "out of bounds");
  CHECK_ERROR(table.write(std::vector{1.0}), invalid_argument, "Got 1 element");
  CHECK(table.read().at(99) == 2.5);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "buffers are filled, sliced and copied") {
  const auto triples = gpu.allocate<std::array<int, 3>>(1000);
  triples.fill({1, 2, 3});
  triples.slice(999, 1).fill({7, 7, 7});
  CHECK(triples.read_at(998, 2) == std::vector<std::array<int, 3>>{{1, 2, 3}, {7, 7, 7}});
  cumod::copy(triples.slice(0, 1), triples.slice(999, 1));
  CHECK(triples.download().front() == std::array{7, 7, 7});
  CHECK_ERROR(cumod::copy(triples.slice(0, 2), triples.slice(1, 2)), invalid_argument, "overlaps");
  CHECK_ERROR(cumod::copy(triples, triples.slice(1, 2)), invalid_argument, "source size (24 bytes)",
              "destination size (12000 bytes)");
  CHECK(gpu.upload(std::array{true, false}).download() == std::vector{true, false});
  CHECK(gpu.allocate<int>(0).download().empty());
  CHECK_ERROR(gpu.allocate<int>(~std::size_t{0}), invalid_argument, "negative");
  int on_host = 0;
  CHECK_ERROR(gpu.view(&on_host, 1), invalid_argument, "not all memory that CUDA allocated");
}

TEST_CASE("handles keep their module and context alive") {
  const fake_driver::Session session;
  const int contexts = count_live_objects("context");
  std::optional kernel = Context::create(0).load(test::get_module_path("basics.fatbin")).kernel("add");
  (*kernel)({}, 1);
  CHECK(fake_driver::get_launches().size() == 1);
  CHECK(count_live_objects("context") == contexts + 1);
  kernel.reset();
  CHECK(count_live_objects("context") == contexts);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "destroying a handle does not block, and the release is deferred") {
  const auto create_and_destroy_handles = [&] {
    const cumod::Module module = gpu.load(test::get_module_path("basics.fatbin"));
    const int waits = fake_driver::count_waiting_calls();
    gpu.allocate<int>(10);
    (void)gpu.surface<float>(4, 4).texture();
    return waits;
  };
  const int modules = count_live_objects("module");
  const int waits = create_and_destroy_handles();
  CHECK(fake_driver::count_waiting_calls() == waits);
  CHECK(count_live_objects("module") == modules + 1);
  SUBCASE("at the next load") { basics = gpu.load(test::get_module_path("basics.fatbin")); }
  SUBCASE("at synchronize") { gpu.synchronize(); }
  SUBCASE("on request") {
    gpu.release_dropped();
    CHECK(count_live_objects("memory") == 0);
  }
  CHECK(count_live_objects("array") + count_live_objects("texture") == 0);
  CHECK(count_calls("cuModuleUnload") == 1);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "the deferred releases of all the GPU's contexts run before an allocation fails") {
  fake_driver::set_memory_bytes(fake_driver::get_device_bytes() + 1000);
  const Context other = Context::create(0);
  for (int round = 0; round < 10; ++round) CHECK((round % 2 == 0 ? gpu : other).allocate<char>(600).size() == 600);
  const auto held = gpu.allocate<char>(600);
  CHECK_ERROR(gpu.allocate<char>(600), out_of_memory, "600 bytes", "Fake GPU 0");
}

TEST_CASE_FIXTURE(FakeDriverFixture, "load_all reports each failure and returns the results in input order") {
  const test::TemporaryDirectory directory;
  const std::vector<test::Path> paths{
      test::get_module_path("basics_ptx.ptx"), directory / "missing",
      test::get_module_path("dynamic_parallelism.fatbin"),
      directory.write("broken.ptx", test::make_counter_ptx(1, 0, ".entry k() { what; }"))};
  std::vector<std::size_t> progress;
  const auto results =
      gpu.load_all(paths, {.progress = [&](const cumod::LoadResult&, std::size_t done, std::size_t total) {
                     progress.push_back(done * 10 + total);
                   }});
  CHECK(progress == std::vector<std::size_t>{14, 24, 34, 44});
  CHECK(results.at(0).module.kernel("saxpy"));
  CHECK(results.at(1).error.value().code() == test::ErrorCode::io);
  CHECK(results.at(1).name == paths[1]);
  CHECK(results.at(2).module.kernel("generation"));
  CHECK(results.at(3).error.value().code() == test::ErrorCode::compile_failed);
  CHECK_FALSE(results.at(3).module);
}

TEST_CASE_FIXTURE(FakeDriverFixture, "load_all stops when the progress callback throws") {
  const std::vector images(100, Image::open(test::get_module_path("basics_90.cubin")));
  CHECK_THROWS_AS(gpu.load_all(images, {.progress = [](auto&&...) { throw std::logic_error("stop"); }}),
                  std::logic_error);
  CHECK(count_calls("cuModuleLoad") == 2);
}

TEST_CASE("find_module_files returns the device code in a directory, sorted by plugin name") {
  const test::TemporaryDirectory directory;
  for (const char* name : {"b.ptx", "a.data", ".hidden.ptx", "c.ptx.tmp", "nested/d.ptx"})
    directory.write(name, test::make_counter_ptx(1));
  directory.write("notes.txt", "Not device code.");
  CHECK(cumod::find_module_files(directory.path()) == std::vector{directory / "a.data", directory / "b.ptx"});
  CHECK_ERROR(cumod::find_module_files(directory / "absent"), io, "absent");
}

TEST_CASE("an empty handle gives invalid_argument") {
  CHECK_ERROR(cumod::Module().kernel("k"), invalid_argument, "empty");
  CHECK_ERROR(cumod::Kernel()({}), invalid_argument, "empty");
  CHECK_ERROR(cumod::Buffer<int>().download(), invalid_argument, "empty");
}

}  // namespace
