#include "format/triton_kernel.hpp"

#include <algorithm>

#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Returns the size of each parameter that the cubin must have.
std::vector<std::uint32_t> list_triton_parameter_sizes(const TritonKernel& kernel) {
  constexpr std::uint32_t pointer_bytes = 8;
  constexpr std::uint32_t tensor_map_bytes = 128;
  std::vector<std::uint32_t> sizes;
  const auto append = [&](std::size_t count, std::uint32_t size_bytes) {
    sizes.insert(sizes.end(), count, size_bytes);
  };
  for (const TritonArgument& argument : kernel.arguments) {
    switch (argument.kind) {
      case TritonArgument::Kind::scalar: append(1, argument.element->get_size_bytes()); break;
      case TritonArgument::Kind::pointer: append(1, pointer_bytes); break;
      case TritonArgument::Kind::tensor_map: append(1, tensor_map_bytes); break;
      case TritonArgument::Kind::descriptor:
        if (kernel.tensor_maps.empty()) {
          append(1, pointer_bytes);
          append(2 * argument.rank, sizeof(std::int64_t));
          append(kernel.get_descriptor_flag_count(), sizeof(bool));
        } else {
          append(1, tensor_map_bytes);
        }
        append(argument.rank, sizeof(std::int32_t));
        append(argument.rank, sizeof(std::int64_t));
        break;
      case TritonArgument::Kind::one:
      case TritonArgument::Kind::none: break;
    }
  }
  append(kernel.scratch_pointer_count, pointer_bytes);
  return sizes;
}

void validate_triton_tensor_maps(const TritonKernel& kernel) {
  if (kernel.tensor_maps.empty()) return;
  const auto descriptor_count =
      std::ranges::count(kernel.arguments, TritonArgument::Kind::descriptor, &TritonArgument::kind);
  if (descriptor_count != std::ssize(kernel.tensor_maps)) {
    throw_invalid_image("is corrupt: the length of tensordesc_meta is {}, but the signature has {}.",
                        kernel.tensor_maps.size(), pluralize(static_cast<std::size_t>(descriptor_count), "descriptor"));
  }
  auto map = kernel.tensor_maps.begin();
  for (const TritonArgument& argument : kernel.arguments) {
    if (argument.kind != TritonArgument::Kind::descriptor) continue;
    if (map->box_shape.size() != argument.rank || map->element_bytes != argument.element->get_size_bytes()) {
      throw_invalid_image("is corrupt: tensordesc_meta has rank {} and elem_size {} for the argument {}.",
                          map->box_shape.size(), map->element_bytes, escape_string(argument.format()));
    }
    ++map;
  }
}

/// Returns whether `next` accepts every value that `argument` accepts.
bool is_covered_by(const TritonArgument& argument, const TritonArgument& next) {
  using Kind = TritonArgument::Kind;
  if (argument.divisibility % next.divisibility != 0) return false;
  if (argument.kind == Kind::one && next.is_integer()) return true;
  if (argument.kind != next.kind || argument.rank != next.rank) return false;
  if (argument.element == next.element) return true;
  return argument.is_integer() && next.is_integer() && argument.element->category == next.element->category &&
         argument.element->bit_count <= next.element->bit_count;
}

template <class Value>
void check_matches_cubin(const TritonKernel& kernel, std::string_view subject, const Value& metadata_value,
                         const Value& cubin_value) {
  if (metadata_value == cubin_value) return;
  throw_invalid_image(
      "does not match its cubin: {} is {} according to the files of Triton {}, but {} in the cubin. Copy all files of "
      "one compilation together.",
      subject, metadata_value, escape_string(kernel.version), cubin_value);
}

}  // namespace

std::string TritonArgument::format_type() const {
  switch (kind) {
    case Kind::scalar: return std::string(element->name);
    case Kind::pointer: return fmt::format("*{}", element->name);
    case Kind::descriptor: return fmt::format("tensordesc<{}, rank {}>", element->name, rank);
    case Kind::tensor_map: return "CUtensorMap";
    case Kind::one: return "1";
    case Kind::none: break;
  }
  return "None";
}

std::string TritonArgument::format() const {
  std::string text = name.empty() ? format_type() : fmt::format("{}: {}", name, format_type());
  if (divisibility == 1) return text;
  return fmt::format("{} ({} {})", text, kind == Kind::pointer ? "aligned to" : "multiple of", divisibility);
}

std::string TritonKernel::format_arguments() const {
  std::string text;
  for (const TritonArgument& argument : arguments) text.append(text.empty() ? "" : ", ").append(argument.format());
  return text;
}

bool TritonKernel::is_replaceable_by(const TritonKernel& next) const {
  return symbol == next.symbol && is_exported == next.is_exported && constants == next.constants &&
         std::ranges::equal(arguments, next.arguments, [&](const auto& argument, const auto& next_argument) {
           // In Triton's cache, only the names show that another argument was removed.
           return is_covered_by(argument, next_argument) && (is_exported || argument.name == next_argument.name);
         });
}

void validate_triton_kernel(const TritonKernel& kernel, const Description& cubin) {
  const auto format_size = [](const Dim3& size) { return fmt::format("{} x {} x {}", size.x, size.y, size.z); };
  validate_triton_tensor_maps(kernel);
  check_matches_cubin(kernel, "the number of kernels", std::size_t{1}, cubin.kernels.size());
  if (cubin.relocatable || cubin.dynamic_parallelism)
    throw_invalid_image("does not match its cubin, which is relocatable or calls the CUDA device runtime.");
  const KernelInfo& info = cubin.kernels.front();
  check_matches_cubin(kernel, "the kernel's name", quote_string(kernel.symbol), quote_string(info.symbol));
  check_matches_cubin(kernel, "the architecture", kernel.sm, cubin.target.sm);
  if (info.required_block.given())
    check_matches_cubin(kernel, "the block size", format_size(kernel.block_threads), format_size(info.required_block));
  // From Triton 3.6 on, the cubin states the size of a cluster.
  if (info.required_cluster.given() || kernel.minor_version >= 6) {
    const auto& [x, y, z] = kernel.cluster;
    check_matches_cubin(kernel, "the cluster size", format_size({x, y, z}),
                        format_size(info.required_cluster.given() ? info.required_cluster : Dim3(1)));
  }
  const std::vector<std::uint32_t> sizes = list_triton_parameter_sizes(kernel);
  check_matches_cubin(kernel, "the number of parameters", sizes.size(), info.parameters.size());
  for (std::size_t index = 0; index < sizes.size(); ++index)
    check_matches_cubin(kernel, fmt::format("the size of parameter {}", index + 1), sizes[index],
                        info.parameters[index].size);
}

}  // namespace cumod::detail
