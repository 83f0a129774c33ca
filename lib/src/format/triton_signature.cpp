#include "format/triton_signature.hpp"

#include <algorithm>
#include <charconv>

#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

using ElementCategory = TritonElement::Category;

// The first match of a name counts. Only descriptors have MLIR integers with a sign.
constexpr std::array<TritonElement, 23> triton_elements{{
    {"i1", "i1", ElementCategory::unsigned_integer, 1},
    {"u1", "ui1", ElementCategory::unsigned_integer, 1},
    {"i8", "si8", ElementCategory::signed_integer, 8},
    {"i16", "si16", ElementCategory::signed_integer, 16},
    {"i32", "si32", ElementCategory::signed_integer, 32},
    {"i64", "si64", ElementCategory::signed_integer, 64},
    {"u8", "ui8", ElementCategory::unsigned_integer, 8},
    {"u16", "ui16", ElementCategory::unsigned_integer, 16},
    {"u32", "ui32", ElementCategory::unsigned_integer, 32},
    {"u64", "ui64", ElementCategory::unsigned_integer, 64},
    {"i8", "i8", ElementCategory::signless_integer, 8},
    {"i16", "i16", ElementCategory::signless_integer, 16},
    {"i32", "i32", ElementCategory::signless_integer, 32},
    {"i64", "i64", ElementCategory::signless_integer, 64},
    {"fp16", "f16", ElementCategory::floating_point, 16},
    {"bf16", "bf16", ElementCategory::floating_point, 16},
    {"fp32", "f32", ElementCategory::floating_point, 32},
    {"fp64", "f64", ElementCategory::floating_point, 64},
    {"fp8e4nv", "f8E4M3FN", ElementCategory::floating_point, 8},
    {"fp8e5", "f8E5M2", ElementCategory::floating_point, 8},
    {"fp8e4b8", "f8E4M3FNUZ", ElementCategory::floating_point, 8},
    {"fp8e5b16", "f8E5M2FNUZ", ElementCategory::floating_point, 8},
    {"fp8e4b15", "i8", ElementCategory::floating_point, 8},
}};

const TritonElement* get_triton_element(std::string_view name, std::string_view TritonElement::*spelling) {
  const auto* found = std::ranges::find(triton_elements, name, spelling);
  if (found == triton_elements.end()) throw_invalid_image("has the unknown type {}.", quote_string(name.substr(0, 64)));
  return &*found;
}

/// Removes `prefix` from `text`, and returns whether it was there.
bool consume_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_until(std::string_view text, std::string_view delimiters) {
  return text.substr(0, text.find_first_of(delimiters));
}

std::string_view trim_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::uint32_t check_descriptor_rank(std::ptrdiff_t rank) {
  if (rank < 1 || rank > std::ptrdiff_t{max_tensor_rank})
    throw_invalid_image("has a descriptor of rank {}, but the rank must be from 1 to {}.", rank, max_tensor_rank);
  return static_cast<std::uint32_t>(rank);
}

std::uint32_t parse_divisibility(std::string_view parameter) {
  constexpr std::string_view key = "tt.divisibility = ";
  const std::size_t offset = parameter.find(key);
  if (offset == std::string_view::npos) return 1;
  const std::string_view digits = take_until(parameter.substr(offset + key.size()), " ,}");
  std::uint32_t value = 0;
  if (std::from_chars(digits.begin(), digits.end(), value).ptr != digits.end() || !std::has_single_bit(value))
    throw_invalid_image("is corrupt: tt.divisibility is {}, not a power of two.", quote_string(digits.substr(0, 64)));
  return value;
}

/// Parses "%name: type {attributes} loc(...)".
TritonArgument parse_mlir_parameter(std::string_view text) {
  TritonArgument argument;
  const bool has_name = consume_prefix(text, "%");
  const std::string_view name = take_until(text, ":");
  text.remove_prefix(name.size());
  if (!has_name || !consume_prefix(text, ": "))
    throw_invalid_image("is corrupt: {} is not a parameter of tt.func.", quote_string(name.substr(0, 64)));
  check_limit(name.size(), limits::triton_name_bytes, "bytes in a name");
  // Up to Triton 3.4, the parameters are only numbered.
  if (!name.starts_with("arg") || name.find_first_not_of("0123456789", 3) != std::string_view::npos)
    argument.name = name;
  text = text.substr(0, text.find(" loc("));
  if (contains(text, "tt.nv_tma_desc") && text.starts_with("!tt.ptr<")) {
    argument.kind = TritonArgument::Kind::tensor_map;
    return argument;
  }
  if (consume_prefix(text, "!tt.tensordesc<")) {
    consume_prefix(text, "tensor<");  // Up to Triton 3.7.
    const std::string_view block_type = take_until(text, ",>");
    argument.kind = TritonArgument::Kind::descriptor;
    argument.rank = check_descriptor_rank(std::ranges::count(block_type, 'x'));
    argument.element = get_triton_element(block_type.substr(block_type.rfind('x') + 1), &TritonElement::mlir_name);
    return argument;
  }
  if (consume_prefix(text, "!tt.ptr<")) argument.kind = TritonArgument::Kind::pointer;
  argument.element = get_triton_element(take_until(text, " ,>"), &TritonElement::mlir_name);
  argument.divisibility = parse_divisibility(text);
  return argument;
}

}  // namespace

std::optional<std::vector<std::string_view>> split_bracketed_list(std::string_view text) {
  std::vector<std::string_view> items;
  std::size_t item_start = 0;
  std::size_t depth = 0;
  bool is_in_string = false;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const std::string_view character = text.substr(index, 1);
    if (character == "\"") {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (character == "\\") ++index;
    } else if (contains("([{<", character)) {
      ++depth;
    } else if (depth != 0) {
      if (contains(")]}>", character)) --depth;
    } else if (contains(",)]}>", character)) {
      const std::string_view item = trim_spaces(text.substr(item_start, index - item_start));
      if (items.size() == limits::triton_arguments) break;
      if (character == "," || !items.empty() || !item.empty()) items.push_back(item);
      if (character != ",") return items;
      item_start = index + 1;
    }
  }
  return std::nullopt;
}

std::vector<TritonArgument> parse_triton_signature(std::string_view text) {
  const std::size_t line_start = text.find("tt.func public @");
  if (line_start == std::string_view::npos) throw_invalid_image("has no line that starts with tt.func public.");
  const std::string_view line = take_until(text.substr(line_start), "\n");
  const std::size_t list_start = line.find('(');
  const auto parameters =
      list_start != std::string_view::npos ? split_bracketed_list(line.substr(list_start + 1)) : std::nullopt;
  if (!parameters) {
    throw_invalid_image("is truncated, or its tt.func public has more than {} parameters.", limits::triton_arguments);
  }
  std::vector<TritonArgument> arguments;
  for (auto parameter = parameters->begin(); parameter != parameters->end();) {
    const std::uint32_t rank = arguments.emplace_back(parse_mlir_parameter(*parameter++)).rank;
    for (std::uint32_t index = 0; index < 2 * rank; ++index) {
      if (parameter == parameters->end() ||
          parse_mlir_parameter(*parameter++).format_type() != (index < rank ? "i32" : "i64")) {
        throw_invalid_image("has an unknown convention: argument {} is not followed by its shape and strides.",
                            arguments.size());
      }
    }
  }
  return arguments;
}

TritonArgument parse_triton_type(std::string_view type) {
  TritonArgument argument;
  if (type == "one") {
    argument.kind = TritonArgument::Kind::one;
  } else if (type == "none") {
    argument.kind = TritonArgument::Kind::none;
  } else if (type == "nvTmaDesc") {
    argument.kind = TritonArgument::Kind::tensor_map;
  } else if (consume_prefix(type, "tensordesc<")) {
    argument.kind = TritonArgument::Kind::descriptor;
    argument.element = get_triton_element(take_until(type, "["), &TritonElement::name);
    argument.rank = check_descriptor_rank(std::ranges::count(take_until(type, "]"), ',') + 1);
  } else {
    // "*k" is a pointer to const.
    if (consume_prefix(type, "*k") || consume_prefix(type, "*")) argument.kind = TritonArgument::Kind::pointer;
    argument.element = get_triton_element(type, &TritonElement::name);
  }
  return argument;
}

}  // namespace cumod::detail
