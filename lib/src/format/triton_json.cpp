#include "format/triton_json.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "format/parser_limits.hpp"
#include "format/reader.hpp"
#include "format/triton_signature.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

using Json = nlohmann::json;

constexpr std::string_view export_format_name = "cumod-triton";
constexpr std::uint32_t export_format_version = 1;
constexpr int min_minor_version = 3;
constexpr int max_minor_version = 8;

constexpr std::uint32_t warp_threads = 32;
constexpr std::uint32_t max_warp_count = 32;
constexpr std::uint32_t max_cluster_blocks = 16;
constexpr std::uint32_t max_size_value = (1U << 31U) - 1;
constexpr std::uint32_t max_alignment = 1 << 16;
constexpr std::uint32_t max_tensor_memory_columns = 512;

/// Returns null if `object` has no member `key`, or its value is null.
const Json* find_member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& get_member(const Json& object, const char* key, Json::value_t type) {
  const Json* member = find_member(object, key);
  if (member == nullptr || member->type() != type)
    throw_invalid_image("is corrupt: it has no {} {}.", Json(type).type_name(), quote_string(key));
  return *member;
}

const std::string& get_string(const Json& object, const char* key, std::size_t max_bytes = limits::triton_name_bytes) {
  const auto& text = get_member(object, key, Json::value_t::string).get_ref<const std::string&>();
  check_limit(text.size(), max_bytes, fmt::format("bytes in {}", quote_string(key)));
  return text;
}

std::uint32_t to_integer(const Json& value, const char* key, std::uint32_t min_value, std::uint32_t max_value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() < min_value || value.get<std::uint64_t>() > max_value) {
    throw_invalid_image("is corrupt: {} is {}, but must be an integer from {} to {}.", quote_string(key),
                        value.is_number() ? value.dump() : fmt::format("of type {}", value.type_name()), min_value,
                        max_value);
  }
  return value.get<std::uint32_t>();
}

std::uint32_t get_integer(const Json& object, const char* key, std::uint32_t min_value, std::uint32_t max_value) {
  const Json* member = find_member(object, key);
  if (member == nullptr) throw_invalid_image("is corrupt: it has no integer {}.", quote_string(key));
  return to_integer(*member, key, min_value, max_value);
}

/// Returns 0 for a missing member.
std::uint32_t get_size(const Json& object, const char* key, std::uint32_t max_value = max_size_value) {
  return find_member(object, key) != nullptr ? get_integer(object, key, 0, max_value) : 0;
}

/// Returns 1 for a missing member, and for 0.
std::uint32_t get_power_of_two(const Json& object, const char* key) {
  const std::uint32_t value = std::max(get_size(object, key, max_alignment), 1U);
  if (!std::has_single_bit(value))
    throw_invalid_image("is corrupt: {} is {}, but must be a power of two.", quote_string(key), value);
  return value;
}

bool get_flag(const Json& object, const char* key) {
  return find_member(object, key) != nullptr && get_member(object, key, Json::value_t::boolean).get<bool>();
}

const Json& get_array(const Json& object, const char* key, std::size_t min_size, std::size_t max_size) {
  const Json& array = get_member(object, key, Json::value_t::array);
  if (array.size() < min_size || array.size() > max_size) {
    throw_invalid_image("is corrupt or exceeds a limit: {} has {}, but must have from {} to {}.", quote_string(key),
                        pluralize(array.size(), "element"), min_size, max_size);
  }
  return array;
}

void read_version(const Json& metadata, TritonKernel& kernel) {
  const bool has_version = find_member(metadata, "triton_version") != nullptr;
  if (has_version) kernel.version = get_string(metadata, "triton_version");
  const std::string_view version = kernel.version;
  if (version.starts_with("3.")) std::from_chars(version.begin() + 2, version.end(), kernel.minor_version);
  if (kernel.minor_version >= min_minor_version && kernel.minor_version <= max_minor_version) return;
  throw_invalid_image(
      "is from Triton {}, whose launch convention is unknown: cumod supports 3.{} to 3.{}. Compile the kernel with one "
      "of those, or load its cubin.",
      has_version ? escape_string(version) : "older than 3.3", min_minor_version, max_minor_version);
}

[[noreturn]] void throw_unsupported_feature(const TritonKernel& kernel, std::string_view feature) {
  throw_invalid_image("uses {} of Triton {}, which cumod cannot launch.", feature, escape_string(kernel.version));
}

TritonTensorMap read_tensor_map(const Json& entry, const TritonKernel& kernel) {
  if (get_flag(entry, "is_im2col")) throw_unsupported_feature(kernel, "an im2col descriptor");
  if (find_member(entry, "swizzle") == nullptr)
    throw_unsupported_feature(kernel, "a descriptor without an NVMMA shared memory layout");
  // Triton numbers these three types as PTX does, and the driver differently.
  constexpr std::array<unsigned, 16> driver_data_types{0, 1, 2, 3, 4, 5, 6, 7, 10, 8, 9, 11, 12, 13, 14, 15};
  constexpr std::uint32_t max_swizzle = 3;
  constexpr std::uint32_t max_box_extent = 256;
  TritonTensorMap map;
  map.data_type = driver_data_types.at(get_integer(entry, "elem_type", 0, driver_data_types.size() - 1));
  map.element_bytes = get_integer(entry, "elem_size", 1, sizeof(double));
  map.swizzle = get_integer(entry, "swizzle", 0, max_swizzle);
  map.is_fp4_padded = get_flag(entry, "fp4_padded");
  for (const Json& extent : get_array(entry, "block_size", 1, max_tensor_rank))
    map.box_shape.push_back(to_integer(extent, "block_size", 1, max_box_extent));
  return map;
}

void read_cluster(const Json& metadata, TritonKernel& kernel) {
  const std::uint32_t block_count = get_integer(metadata, "num_ctas", 1, max_cluster_blocks);
  kernel.cluster = {block_count, 1, 1};
  if (block_count == 1 || find_member(metadata, "cluster_dims") == nullptr) return;
  const Json& extents = get_array(metadata, "cluster_dims", kernel.cluster.size(), kernel.cluster.size());
  std::ranges::transform(extents, kernel.cluster.begin(),
                         [](const Json& extent) { return to_integer(extent, "cluster_dims", 1, max_cluster_blocks); });
  if (kernel.get_cluster_blocks() != block_count) {
    throw_invalid_image(R"(is corrupt: "cluster_dims" has {} blocks, but "num_ctas" is {}.)",
                        kernel.get_cluster_blocks(), block_count);
  }
}

TritonKernel read_metadata(const Json& metadata) {
  TritonKernel kernel;
  read_version(metadata, kernel);
  const Json& target = get_member(metadata, "target", Json::value_t::object);
  if (const std::string& backend = get_string(target, "backend"); backend != "cuda")
    throw_unsupported_feature(kernel, fmt::format("the backend {}", quote_string(backend)));
  if (find_member(metadata, "instrumentation_mode") != nullptr) {
    if (const std::string& mode = get_string(metadata, "instrumentation_mode"); !mode.empty())
      throw_unsupported_feature(kernel, fmt::format("the instrumentation_mode {}", quote_string(mode)));
  }
  if (get_size(metadata, "profile_scratch_size") != 0) throw_unsupported_feature(kernel, "profile scratch memory");
  check_limit(get_size(metadata, "tmem_size"), max_tensor_memory_columns, "columns of tensor memory");

  kernel.symbol = get_string(metadata, "name");
  kernel.sm = static_cast<int>(get_integer(target, "arch", 1, max_size_value));
  kernel.block_threads = warp_threads * get_integer(metadata, "num_warps", 1, max_warp_count);
  kernel.shared_bytes = get_integer(metadata, "shared", 0, max_size_value);
  read_cluster(metadata, kernel);
  kernel.is_cooperative = get_flag(metadata, "launch_cooperative_grid");
  kernel.is_dependent = get_flag(metadata, "launch_pdl");
  kernel.scratch_bytes = get_size(metadata, "global_scratch_size");
  kernel.scratch_alignment = get_power_of_two(metadata, "global_scratch_align");
  kernel.scratch_pointer_count = metadata.contains("profile_scratch_size") ? 2 : 1;
  if (find_member(metadata, "tensordesc_meta") != nullptr) {
    for (const Json& entry : get_array(metadata, "tensordesc_meta", 0, limits::triton_arguments))
      kernel.tensor_maps.push_back(read_tensor_map(entry, kernel));
  }
  for (const char* option : {"num_warps", "num_ctas", "num_stages"})
    kernel.options[option] = std::to_string(get_size(metadata, option));
  return kernel;
}

Bytes decode_cubin(std::string_view base64) {
  int size_bytes = -1;
  const Bytes bytes = Bytes::allocate_filled(base64.size() / 4 * 3, [&](std::span<std::byte> decoded) {
    if (base64.empty() || base64.size() % 4 != 0) return;
    size_bytes =
        EVP_DecodeBlock(reinterpret_cast<unsigned char*>(decoded.data()),
                        reinterpret_cast<const unsigned char*>(base64.data()), static_cast<int>(base64.size()));
  });
  if (size_bytes != std::ssize(bytes.get_view())) throw_invalid_image(R"(is corrupt: a "cubin" is not base64.)");
  const std::size_t padding_bytes = base64.ends_with("==") ? 2 : base64.ends_with('=') ? 1 : 0;
  return bytes.slice(bytes.get_view().first(bytes.size() - padding_bytes));
}

TritonVariant read_exported_variant(const Json& entry) {
  TritonKernel kernel = read_metadata(get_member(entry, "metadata", Json::value_t::object));
  kernel.is_exported = true;
  for (const Json& item : get_array(entry, "arguments", 0, limits::triton_arguments)) {
    TritonArgument& argument = kernel.arguments.emplace_back(parse_triton_type(get_string(item, "type")));
    argument.name = get_string(item, "name");
    if (argument.kind == TritonArgument::Kind::scalar || argument.kind == TritonArgument::Kind::pointer)
      argument.divisibility = get_power_of_two(item, "divisibility");
  }
  const Json& constants = get_member(entry, "constants", Json::value_t::object);
  check_limit(constants.size(), limits::triton_arguments, "constants");
  for (const auto& constant : constants.items()) {
    check_limit(constant.key().size(), limits::triton_name_bytes, "bytes in a name");
    kernel.constants[constant.key()] = get_string(constants, constant.key().c_str());
  }
  return {std::move(kernel), decode_cubin(get_string(entry, "cubin", limits::code_bytes))};
}

Json parse_bounded_json(std::string_view text) {
  // Each value but the first follows one of these characters, so their count bounds the size of the tree.
  const auto value_count = std::ranges::count_if(
      text, [](char character) { return character == ',' || character == '[' || character == '{'; });
  check_limit(static_cast<std::size_t>(value_count), limits::json_values, "JSON values");
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    throw_invalid_image("is truncated or corrupt: it has a JSON syntax error at byte {}.", error.byte);
  } catch (const Json::out_of_range&) {
    throw_invalid_image("is corrupt: a JSON number is out of range.");
  }
}

}  // namespace

bool is_triton_json(ByteSpan bytes) {
  const std::string_view text = as_text(bytes).substr(0, limits::identification_bytes);
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && text[start] == '{' &&
         (contains(text, export_format_name) || (contains(text, R"("num_warps")") && contains(text, R"("shared")")));
}

std::vector<TritonVariant> parse_triton_json(ByteSpan bytes) {
  const Json root = parse_bounded_json(as_text(bytes));
  if (!root.contains("variants") && !root.contains("format")) return {{read_metadata(root), {}}};
  if (const std::string& format = get_string(root, "format"); format != export_format_name)
    throw_invalid_image("has the format {}, not {}.", quote_string(format), quote_string(export_format_name));
  if (const std::uint32_t version = get_integer(root, "version", 0, max_size_value); version != export_format_version) {
    throw_invalid_image(
        "has version {} of the export format, but this cumod reads version {}. Export it with the cumod_export.py of "
        "this cumod.",
        version, export_format_version);
  }
  std::vector<TritonVariant> variants;
  for (const Json& entry : get_array(root, "variants", 1, limits::triton_variants))
    variants.push_back(read_exported_variant(entry));
  return variants;
}

}  // namespace cumod::detail
