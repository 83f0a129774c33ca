#include "unit/triton_fixture.hpp"

namespace {

struct TritonPluginFixture : TritonFixture {
  cumod::Changes rescan() {
    plugins.scan();
    return plugins.refresh();
  }
  std::string get_refusal() {
    const cumod::Changes changes = rescan();
    return changes.refused.size() == 1 ? changes.refused[0].error.what() : "no refusal";
  }

  cumod::Registry plugins{cumod::RegistryOptions{.watch = false}};
};

TEST_CASE_FIXTURE(TritonPluginFixture, "a directory of Triton's cache is a plugin whose metadata is reloaded") {
  copy_cache_entry("scale");
  directory.write("__grp__scale.json", R"({"child_paths": {}})");
  plugins.add_folder(directory.path());
  CHECK(plugins.names() == std::vector<std::string>{"scale"});
  plugins.require(cumod::Contract().kernel<void(const float*, float*, float, int)>("scale"));
  CHECK(plugins.fitting(cumod::Contract().kernel<void(const double*, float*, float, int)>("scale")).empty());
  const cumod::Kernel scale = plugins.kernel(gpu, "scale", "scale");
  cumod::Batch batch(gpu);
  batch.launch(scale, {.grid = 3}, source, result, 2.F, 32);

  copy_cache_entry("clusters/scale", R"("global_scratch_size": 0)", R"("global_scratch_size": 64)");
  CHECK(rescan().replaced.size() == 1);
  batch.submit();
  CHECK(get_last_launch().grid == std::array{6U, 1U, 1U});
  CHECK(get_last_launch().arguments.at(3) == to_byte_string(32));
  CHECK(to_device_address(get_last_launch().arguments.at(4)) != 0);
  scale({.grid = 4}, source, result, 2.F, 32);
  CHECK(get_last_launch().grid == std::array{8U, 1U, 1U});

  copy_cache_entry("clusters/scale", R"("shared": 0)", R"("shared": 512)");
  CHECK(rescan().replaced.size() == 1);
  scale({}, source, result, 2.F, 32);
  CHECK(get_last_launch().shared_bytes == 512);
}

TEST_CASE_FIXTURE(TritonPluginFixture, "a Triton plugin with stronger assumptions or without metadata is refused") {
  copy_cache_entry("scale");
  plugins.add_folder(directory.path());
  const cumod::Kernel scale = plugins.kernel(gpu, "scale", "scale");
  directory.write("scale.source", test::read_edited_file(directory / "scale.source", "= 16", "= 32"));
  CHECK_CONTAINS(get_refusal(), "no variant accepts all the arguments that (source: *fp32 (aligned to 16)");
  std::filesystem::remove(directory / "scale.json");
  directory.write("scale.cubin", test::read_file(test::get_triton_path("clusters/scale.cubin")));
  CHECK_CONTAINS(get_refusal(), "only one of the two versions has Triton's metadata");
  scale({.grid = 3}, source, result, 2.F, 32);
  CHECK(get_last_launch().grid == std::array{3U, 1U, 1U});
}

TEST_CASE_FIXTURE(TritonPluginFixture, "a reload of an export file may add variants, but keeps the constants") {
  const test::Path exported = test::get_triton_path("exported.json");
  directory.write("filters.json", test::read_file(exported));
  plugins.add_folder(directory.path());
  const cumod::Kernel scale = plugins.kernel(gpu, "filters", "scale<num_warps=4>");
  CHECK_ERROR(scale({}, source, result, nullptr, 1.F, 1001, 1), invalid_argument, "(count) is 1001");
  directory.write("filters.json", test::read_edited_file(exported, R"("256")", R"("128")"));
  CHECK_CONTAINS(get_refusal(), "the constexpr arguments changed");
  directory.write("filters.json", test::read_file(test::get_triton_path("variants.json")));
  CHECK(rescan().replaced.size() == 1);
  scale({}, source, result, nullptr, 1.F, 1001, 1);
  CHECK(get_last_launch().arguments.at(3) == to_byte_string(1001));
}

TEST_CASE_FIXTURE(TritonPluginFixture, "a contract from a Triton image requires a replacement for each variant") {
  for (const char* name : {"variants.json", "scale.json", "scale.cubin"})
    plugins.add(name, cumod::Image::open(test::get_triton_path(name)));
  const auto list_fitting = [&](const char* name) {
    return plugins.fitting(cumod::Contract::from_image(cumod::Image::open(test::get_triton_path(name))));
  };
  CHECK(list_fitting("variants.json") == std::vector<std::string>{"variants.json"});
  CHECK(list_fitting("clusters/scale.json") == std::vector<std::string>{"scale.json"});
  CHECK(list_fitting("exported.json").empty());
}

TEST_CASE_FIXTURE(TritonPluginFixture, "a batch encodes a descriptor of a reloadable global again after a reload") {
  const auto write_plugin = [&](int first_value) {
    directory.write("data.ptx", fmt::format(".version 8.0\n.target sm_75\n.address_size 64\n"
                                            ".visible .global .align 16 .b16 table[128] = {{{}}};",
                                            first_value));
  };
  write_plugin(1);
  plugins.add_folder(directory.path());
  const auto table = plugins.global<std::uint16_t[]>(gpu, "data", "table");
  cumod::Batch batch(gpu);
  batch.launch(load_kernel("read_host_tile.json", "read_host_tile"), {}, cumod::TensorDescriptor(table, {8, 16}), bits,
               0);
  const CUdeviceptr old_address = table.address();
  write_plugin(2);
  CHECK(rescan().replaced.size() == 1);
  batch.submit();
  CHECK(to_device_address(get_last_launch().arguments.at(0)) == table.address());
  CHECK(table.address() != old_address);
}

TEST_CASE_FIXTURE(TritonPluginFixture, "a registry does not choose among the cache directories of one Triton kernel") {
  plugins.add_folder(copy_cache_entry("scale", "", "", "first").parent_path());
  plugins.add_folder(copy_cache_entry("clusters/scale", "", "", "second").parent_path());
  CHECK_ERROR(plugins.kernel(gpu, "scale", "scale"), ambiguous_name, "first/scale.json", "second/scale.json",
              "cumod_export.py");
}

}  // namespace
