#include <fmt/ranges.h>

#include "format/cubin.hpp"
#include "format/triton_json.hpp"
#include "format/triton_signature.hpp"
#include "support/test.hpp"
#include "support/text.hpp"
#include "support/triton_fixtures.hpp"

namespace {

using cumod::detail::parse_triton_signature;
using cumod::detail::TritonKernel;
using test::get_triton_path;

std::vector<cumod::detail::TritonVariant> parse_json_text(std::string_view text) {
  return cumod::detail::parse_triton_json(cumod::detail::as_bytes(text));
}

std::string format_triton_arguments(const std::vector<cumod::detail::TritonArgument>& arguments) {
  std::vector<std::string> texts;
  std::ranges::transform(arguments, std::back_inserter(texts), &cumod::detail::TritonArgument::format);
  return fmt::to_string(fmt::join(texts, ", "));
}

/// Reads and validates the files of one kernel in a cache. `metadata` replaces the JSON.
TritonKernel read_cache_entry(test::Path path, const char* signature_extension, std::string metadata = "") {
  if (metadata.empty()) metadata = test::read_file(path);
  TritonKernel kernel = parse_json_text(metadata).at(0).kernel;
  kernel.arguments = parse_triton_signature(test::read_file(path.replace_extension(signature_extension)));
  const std::string cubin = test::read_file(path.replace_extension(".cubin"));
  validate_triton_kernel(kernel, cumod::detail::parse_cubin(cumod::detail::as_bytes(cubin)));
  return kernel;
}

TritonKernel read_edited_entry(const char* name, std::string_view from, std::string_view to) {
  return read_cache_entry(get_triton_path(name), ".source", test::read_edited_file(get_triton_path(name), from, to));
}

TEST_CASE("the metadata and the signature of each Triton version match their cubins") {
  for (const std::string_view version : test::triton_versions) {
    CAPTURE(version);
    const TritonKernel scale = read_cache_entry(get_triton_path("clusters/scale.json", version), ".ttgir");
    CHECK(scale.version.starts_with(version));
    CHECK(scale.block_threads == 128);
    CHECK(scale.cluster == std::array{2U, 1U, 1U});
    CHECK(scale.scratch_pointer_count == (version < "3.5" ? 1 : 2));
    CHECK(format_triton_arguments(scale.arguments) ==
          (version < "3.5" ? "*fp32 (aligned to 16), *fp32 (aligned to 16), fp32, i32 (multiple of 16)"
                           : "source: *fp32 (aligned to 16), result: *fp32 (aligned to 16), factor: fp32, "
                             "count: i32 (multiple of 16)"));
    const TritonKernel tile = read_cache_entry(get_triton_path("read_device_tile.json", version), ".ttgir");
    CHECK(tile.scratch_bytes == 128);
    CHECK(tile.scratch_alignment == 128);
    CHECK(read_cache_entry(get_triton_path("add_scalars.json", version), ".ttgir").arguments.size() == 8);
  }
}

TEST_CASE("a Triton descriptor is one argument, with or without a tensor map") {
  for (const std::string_view version : std::span(test::triton_versions).subspan(1)) {
    CAPTURE(version);
    for (const char* extension : {".source", ".ttgir"}) {
      const TritonKernel kernel = read_cache_entry(get_triton_path("read_host_tile.json", version), extension);
      CHECK(kernel.arguments.size() == 3);
      CHECK(kernel.arguments.at(0).format_type() == "tensordesc<bf16, rank 2>");
      CHECK(kernel.tensor_maps.at(0).data_type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
      CHECK(kernel.tensor_maps.at(0).box_shape == std::vector{8U, 16U});
    }
    const TritonKernel lowered = read_cache_entry(get_triton_path("sm_80/read_host_tile.json", version), ".source");
    CHECK(lowered.arguments.size() == 3);
    CHECK(lowered.tensor_maps.empty());
  }
  CHECK(
      format_triton_arguments(read_cache_entry(get_triton_path("read_mapped_tile.json", "3.3"), ".ttgir").arguments) ==
      "CUtensorMap, *fp32 (aligned to 16)");
}

TEST_CASE("an export file has the removed arguments, the constants and the cubins") {
  for (const std::string_view version : test::triton_versions) {
    CAPTURE(version);
    const auto variants = parse_json_text(test::read_file(get_triton_path("exported.json", version)));
    for (const auto& [kernel, cubin] : variants)
      validate_triton_kernel(kernel, cumod::detail::parse_cubin(cubin.get_view()));
    CHECK(test::to_text(variants.at(0).cubin.get_view()) == test::read_file(get_triton_path("scale.cubin", version)));
    CHECK(variants.at(0).kernel.constants == std::map<std::string, std::string>{{"BLOCK", "256"}});
    CHECK(format_triton_arguments(variants.at(0).kernel.arguments) ==
          "source: *fp32 (aligned to 16), result: *fp32 (aligned to 16), bias: None, factor: fp32, "
          "count: i32 (multiple of 16), stride: 1");
    CHECK_CONTAINS(format_triton_arguments(variants.at(1).kernel.arguments), "pair.0: i32, pair.1: i32 (multiple");
  }
}

TEST_CASE("the tt.func parser skips locations and layouts, and reads the descriptor type of Triton 3.8") {
  CHECK(
      format_triton_arguments(parse_triton_signature(
          R"(tt.func public @k(%x: !tt.tensordesc<64xui8, #ttg.nvmma_shared<{a = 1, b = 2}>> loc("x"("a),\"b":1:0)), )"
          R"(%x.shape.0: i32, %x.stride.0: i64, %y: !tt.ptr<f8E4M3FN, 1> loc("tt.divisibility = 4 ")) {)")) ==
      "x: tensordesc<u8, rank 1>, y: *fp8e4nv");
  CHECK(parse_triton_signature("tt.func public @k() {").empty());
}

TEST_CASE("the tt.func parser rejects malformed signatures") {
  const auto parse = [](const std::string& list) { return parse_triton_signature("tt.func public @k(" + list); };
  CHECK_ERROR(parse_triton_signature("module {}"), invalid_image, "no line that starts with tt.func public");
  CHECK_ERROR(parse("%a: i32\n)"), invalid_image, "is truncated");
  CHECK_ERROR(parse(std::string(1025, ',') + ")"), invalid_image, "more than 1024 parameters");
  CHECK_ERROR(parse("i32)"), invalid_image, R"("i32" is not a parameter)");
  CHECK_ERROR(parse("%a: i\x1b)"), invalid_image, "unknown type \"i\\x1");
  CHECK_ERROR(parse("%a: i32 {tt.divisibility = 0 : i32})"), invalid_image, "not a power of two");
  CHECK_ERROR(parse("%a: !tt.tensordesc<1x1x1x1x1x1xf16>)"), invalid_image, "rank 6");
  CHECK_ERROR(parse("%a: !tt.tensordesc<8xf16>, %b: i32)"), invalid_image, "not followed by its shape and strides");
}

TEST_CASE("an unknown Triton convention is rejected with the version") {
  CHECK_ERROR(read_edited_entry("scale.json", "3.6.0", "3.9.0"), invalid_image, "Triton 3.9.0", "3.3 to 3.8");
  CHECK_ERROR(read_edited_entry("scale.json", "3.6.0", "4.6.0"), invalid_image, "Triton 4.6.0");
  CHECK_ERROR(read_edited_entry("scale.json", "triton_version", "other"), invalid_image, "older than 3.3");
  CHECK_ERROR(read_edited_entry("scale.json", R"("cuda")", R"("hip")"), invalid_image, R"("hip" of Triton 3.6.0)");
  CHECK_ERROR(read_edited_entry("scale.json", R"(_mode": "")", R"(_mode": "gsan")"), invalid_image, "gsan", "3.6.0");
  CHECK_ERROR(read_edited_entry("read_host_tile.json", R"("fp4_padded": false)", R"("is_im2col": true)"), invalid_image,
              "im2col descriptor of Triton 3.6.0");
  CHECK_ERROR(read_edited_entry("read_host_tile.json", "swizzle", "elem_bits"), invalid_image, "NVMMA");
  CHECK_ERROR(parse_json_text(R"({"format": "cumod-triton", "version": 2})"), invalid_image, "version 2", "version 1");
}

TEST_CASE("Triton metadata that contradicts its cubin is rejected") {
  const auto check_edit = [](const char* name, std::string_view from, std::string_view to, const char* expected) {
    CHECK_ERROR(read_edited_entry(name, from, to), invalid_image, expected);
  };
  check_edit("scale.json", R"("num_warps": 4)", R"("num_warps": 8)", "block size is 256 x 1 x 1");
  check_edit("scale.json", R"("num_ctas": 1)", R"("num_ctas": 2)", "cluster size is 2 x 1 x 1");
  check_edit("clusters/scale.json", R"("num_ctas": 2)", R"("num_ctas": 1)", "but 2 x 1 x 1 in the cubin");
  check_edit("scale.json", R"("arch": 90)", R"("arch": 80)", "architecture is 80");
  check_edit("scale.json", R"("name": "scale")", R"("name": "other")", R"(name is "other")");
  check_edit("scale.json", "profile_scratch_size", "other", "number of parameters is 5");
  check_edit("read_host_tile.json", "[8, 16]", "[128]", "rank 1");
  check_edit("read_host_tile.json", R"("elem_size": 2)", R"("elem_size": 4)", "elem_size 4");
}

TEST_CASE("malformed or oversized Triton JSON is rejected with the member's name") {
  CHECK_ERROR(read_edited_entry("scale.json", R"("shared": 0)", R"("shared": -1)"), invalid_image, R"("shared" is -1)");
  CHECK_ERROR(read_edited_entry("scale.json", R"("shared": 0)", R"("shared": [])"), invalid_image, "of type array");
  CHECK_ERROR(read_edited_entry("scale.json", R"("shared": 0)", R"("shared": 1e999)"), invalid_image, "out of range");
  CHECK_ERROR(read_edited_entry("scale.json", R"(_align": 1)", R"(_align": 3)"), invalid_image, "power of two");
  CHECK_ERROR(parse_json_text(R"({"shared": )"), invalid_image, "JSON syntax error at byte 12");
  CHECK_ERROR(parse_json_text(std::string((1 << 20) + 1, '[')), invalid_image, "JSON values");
  CHECK_ERROR(parse_json_text(test::read_edited_file(get_triton_path("exported.json"), "f0VM", "f0V!")), invalid_image,
              "not base64");
}

TEST_CASE("each truncation and each replaced character of Triton's files gives a result or invalid_image") {
  const auto count_rejections = [](const std::string& text, const auto& parse) {
    std::size_t rejection_count = 0;
    for (std::size_t index = 0; index < text.size(); ++index) {
      constexpr std::string_view replacements = "\",9[}<x \\";
      std::string edited = text;
      edited[index] = replacements[index % replacements.size()];
      for (const std::string& input : {edited, text.substr(0, index)}) {
        try {
          parse(input);
        } catch (const cumod::Error& error) {
          REQUIRE(error.code() == cumod::ErrorCode::invalid_image);
          ++rejection_count;
        }
      }
    }
    return rejection_count;
  };
  const std::string metadata = test::read_file(get_triton_path("read_host_tile.json"));
  CHECK(count_rejections(metadata, parse_json_text) > metadata.size());
  const std::string source = test::read_file(get_triton_path("read_host_tile.ttgir"));
  const std::string signature = source.substr(0, source.find(" attributes {noinline"));
  CHECK(count_rejections(signature, parse_triton_signature) > signature.size());
}

TEST_CASE("only a kernel's metadata and an export file are identified as Triton JSON") {
  const auto identify = [](std::string_view text) {
    return cumod::detail::is_triton_json(cumod::detail::as_bytes(text));
  };
  CHECK(identify(test::read_file(get_triton_path("scale.json"))));
  CHECK(identify(test::read_file(get_triton_path("exported.json"))));
  CHECK_FALSE(identify(R"({"child_paths": {"scale.json": "scale.json"}})"));
  CHECK_FALSE(identify(R"({"key": [], "configs_timings": [[{"num_warps": 4}, [1]]]})"));
  CHECK_FALSE(identify(""));
}

}  // namespace
