#include "kernel/triton_variant.hpp"

#include <cstring>

#include "memory/tensor_map.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

using TritonKind = TritonArgument::Kind;

template <class T>
T load_value(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

/// Returns the bytes that an ordinary kernel would receive for `argument`.
inline const void* get_argument_bytes(const Argument& argument) {
  return argument.value != nullptr ? argument.value : &(*argument.resource)->current->value;
}

/// Returns the value of an integer or a pointer. Untyped bytes count as signed.
inline WideInteger read_integer(const Argument& argument) {
  const void* bytes = get_argument_bytes(argument);
  if (argument.type.is_pointer != 0) return load_value<std::uint64_t>(bytes);
  const BuiltinInteger* integer = find_builtin_integer(argument.type);
  const auto load = [&]<class Signed>(Signed) -> WideInteger {
    if (integer == nullptr || integer->is_signed) return load_value<Signed>(bytes);
    return load_value<std::make_unsigned_t<Signed>>(bytes);
  };
  switch (argument.type.element_bytes) {
    case sizeof(std::int8_t): return load(std::int8_t{});
    case sizeof(std::int16_t): return load(std::int16_t{});
    case sizeof(std::int32_t): return load(std::int32_t{});
    default: return load(std::int64_t{});
  }
}

/// Returns the lowest and the highest value of `element`. If its signedness is unknown, an unsigned argument of the
/// same width may use all bits.
inline std::pair<WideInteger, WideInteger> get_value_range(const TritonElement& element, ArgumentType type) {
  const WideInteger value_count = WideInteger{1} << element.bit_count;
  if (element.category == TritonElement::Category::unsigned_integer) return {0, value_count - 1};
  const bool uses_all_bits =
      element.category == TritonElement::Category::signless_integer && type.element_bytes == element.get_size_bytes();
  return {-(value_count >> 1), (uses_all_bits ? value_count : value_count >> 1) - 1};
}

/// `nullptr` stands for Python's `None`.
inline bool is_none(const Argument& argument) {
  return argument.resource == nullptr && argument.type == get_argument_type<void*>() && read_integer(argument) == 0;
}

const TensorLayout& get_tensor_layout(const Argument& argument) {
  return *static_cast<const TensorLayout*>(argument.value);
}

/// Fills the parameters of a cubin in order.
class ParameterWriter {
 public:
  ParameterWriter(const KernelInfo& kernel, std::byte* parameters)
      : next_(kernel.parameters.data()), parameters_(parameters) {}

  void write_bytes(const void* value) {
    copy_value(parameters_ + next_->offset, value, next_->size);
    ++next_;
  }
  /// Truncates `value` to the size of the parameter.
  void write_integer(WideInteger value) {
    const auto bits = static_cast<std::uint64_t>(value);
    write_bytes(&bits);
  }
  void write_shape_and_strides(const ValidatedTensor& tensor) {
    for (std::size_t index = 0; index < tensor.rank; ++index) write_integer(tensor.shape[index]);
    for (std::size_t index = 0; index < tensor.rank; ++index) write_integer(tensor.strides[index]);
  }

 private:
  const ParameterInfo* next_;
  std::byte* parameters_;
};

/// `map` is null if Triton lowered the descriptor to a pointer.
void write_descriptor(const ContextState& context, const TritonKernel& triton, const TritonArgument& parameter,
                      const TritonTensorMap* map, const Argument& argument, ParameterWriter& writer) {
  const TensorLayout& layout = get_tensor_layout(argument);
  ValidatedTensor tensor = validate_tensor(*(*argument.resource)->current, parameter.element->get_size_bytes(),
                                           layout.shape, layout.strides);
  if (layout.padding == Padding::nan && (parameter.element->is_integer() || triton.get_descriptor_flag_count() == 0))
    throw_error(ErrorCode::invalid_argument, "Padding::nan needs a floating-point type and Triton 3.5 or later.");
  if (map != nullptr) {
    const TileLayout tiles{static_cast<CUtensorMapDataType>(map->data_type),
                           map->box_shape,
                           {},
                           static_cast<CUtensorMapSwizzle>(map->swizzle),
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                           layout.padding};
    CUtensorMap encoded;
    encode_tensor_map(context, tensor, tiles, encoded);
    writer.write_bytes(&encoded);
    if (map->is_fp4_padded && triton.passes_padded_shape()) tensor.shape[tensor.rank - 1] *= 2;
  } else {
    writer.write_integer(tensor.address);
    writer.write_shape_and_strides(tensor);
    for (std::uint32_t index = 0; index < triton.get_descriptor_flag_count(); ++index)
      writer.write_integer(index == 0 && layout.padding == Padding::nan ? 1 : 0);
  }
  for (std::size_t index = 0; index < tensor.rank; ++index) {
    if (tensor.shape[index] <= INT32_MAX) continue;
    throw_error(ErrorCode::invalid_argument, "shape[{}] is {}, but Triton passes it as an i32.", index,
                tensor.shape[index]);
  }
  writer.write_shape_and_strides(tensor);
}

}  // namespace

LoadedVariant::LoadedVariant(std::shared_ptr<const LoadedKernel> kernel)
    : kernel_(std::move(kernel)),
      triton_(*kernel_->get_module().get_code()->get_triton()),
      types_(triton_),
      parameter_bytes_(kernel_->get_info().parameters.back().offset + sizeof(CUdeviceptr)) {
  if (triton_.shared_bytes <= kernel_->get_max_shared_bytes()) return;
  throw_kernel_error(
      kernel_->get_limits(), ErrorCode::does_not_fit,
      "the kernel needs {} bytes of shared memory, but {} allows {}. Compile it with smaller blocks or a "
      "lower num_stages.",
      triton_.shared_bytes, kernel_->get_context().get_device().description, kernel_->get_max_shared_bytes());
}

inline LoadedVariant::Violation LoadedVariant::find_violation(std::size_t index, const Argument& argument) const {
  if (!types_.accepts(index, argument)) return Violation::type;
  const TritonArgument& parameter = triton_.arguments[index];
  switch (parameter.kind) {
    case TritonKind::one: return read_integer(argument) == 1 ? Violation::none : Violation::not_one;
    case TritonKind::none: return is_none(argument) ? Violation::none : Violation::not_none;
    case TritonKind::tensor_map: return Violation::none;
    case TritonKind::descriptor:
      return get_tensor_layout(argument).shape.size() == parameter.rank ? Violation::none : Violation::rank;
    case TritonKind::pointer:
      if (is_none(argument)) return Violation::is_none;
      break;
    case TritonKind::scalar:
      if (!parameter.is_integer()) return Violation::none;
      const WideInteger value = read_integer(argument);
      const auto [min_value, max_value] = get_value_range(*parameter.element, argument.type);
      if (value < min_value || value > max_value) return Violation::range;
      break;
  }
  return (read_integer(argument) & (parameter.divisibility - 1)) == 0 ? Violation::none : Violation::divisibility;
}

bool LoadedVariant::accepts(std::span<const Argument> arguments) const {
  if (arguments.size() != triton_.arguments.size()) return false;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (find_violation(index, arguments[index]) != Violation::none) return false;
  }
  return true;
}

std::string LoadedVariant::describe_mismatch(std::span<const Argument> arguments) const {
  if (std::string mismatch = types_.describe_mismatch(arguments); !mismatch.empty()) return mismatch;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Argument& argument = arguments[index];
    const TritonArgument& parameter = triton_.arguments[index];
    const auto describe = [&](const auto& actual, const auto& expected) {
      return fmt::format("{} is {}, but the kernel was compiled for {}.", types_.describe_argument(index), actual,
                         expected);
    };
    switch (find_violation(index, argument)) {
      case Violation::none:
      case Violation::type: break;
      case Violation::not_one: return describe(read_integer(argument), "the value 1");
      case Violation::not_none: return describe("not nullptr", "None");
      case Violation::is_none: return describe("nullptr, which stands for None", parameter.format_type());
      case Violation::range: return describe(read_integer(argument), "the range of " + parameter.format_type());
      case Violation::rank:
        return describe(fmt::format("a TensorDescriptor of rank {}", get_tensor_layout(argument).shape.size()),
                        fmt::format("rank {}", parameter.rank));
      case Violation::divisibility:
        if (parameter.kind == TritonKind::scalar)
          return describe(read_integer(argument), fmt::format("a multiple of {}", parameter.divisibility));
        return describe(fmt::format("the address {:#x}", read_integer(argument)),
                        fmt::format("an alignment of {} bytes", parameter.divisibility));
    }
  }
  return "";
}

void LoadedVariant::prepare_launch(const Launch& launch, ValidatedLaunch& validated) const {
  if (launch.block.given() || launch.shared_bytes != 0 || launch.cluster.given()) {
    throw_kernel_error(kernel_->get_limits(), ErrorCode::invalid_argument,
                       "Launch::{} is set, but cumod takes it from Triton's metadata. Omit it.",
                       launch.block.given()     ? "block"
                       : launch.cluster.given() ? "cluster"
                                                : "shared_bytes");
  }
  Launch resolved{.grid = launch.grid.given() ? launch.grid : Dim3(1),
                  .block = triton_.block_threads,
                  .shared_bytes = triton_.shared_bytes,
                  .cooperative = launch.cooperative || triton_.is_cooperative,
                  .dependent = launch.dependent || triton_.is_dependent};
  if (triton_.get_cluster_blocks() != 1) {
    // An extent that is already out of range is reported as given.
    const auto scale = [](std::int64_t extent, std::uint32_t factor) {
      return extent > 0 && extent <= INT32_MAX ? extent * factor : extent;
    };
    const auto& [x, y, z] = triton_.cluster;
    resolved.cluster = {x, y, z};
    resolved.grid = {scale(resolved.grid.x, x), scale(resolved.grid.y, y), scale(resolved.grid.z, z)};
  }
  kernel_->prepare_launch(resolved, validated);
}

void LoadedVariant::write_parameters(std::span<const Argument> arguments, std::byte* parameters) const {
  const ContextState& context = kernel_->get_context();
  std::optional<ContextScope> scope;
  if (!triton_.tensor_maps.empty()) scope.emplace(context);  // For cuTensorMapEncodeTiled.
  ParameterWriter writer(kernel_->get_info(), parameters);
  std::size_t map_index = 0;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const TritonArgument& parameter = triton_.arguments[index];
    if (parameter.kind == TritonKind::one || parameter.kind == TritonKind::none) continue;
    if (parameter.is_integer()) {
      writer.write_integer(read_integer(arguments[index]));
    } else if (parameter.kind != TritonKind::descriptor) {
      writer.write_bytes(get_argument_bytes(arguments[index]));
    } else {
      const TritonTensorMap* map = triton_.tensor_maps.empty() ? nullptr : &triton_.tensor_maps[map_index++];
      try {
        write_descriptor(context, triton_, parameter, map, arguments[index], writer);
      } catch (const Error& error) {
        rethrow_with_prefix(fmt::format("{}: {}: ", kernel_->get_label().get_text(), types_.describe_argument(index)),
                            error);
      }
    }
  }
  for (std::uint32_t index = 0; index < triton_.scratch_pointer_count; ++index) writer.write_integer(0);
}

std::size_t LoadedVariant::compute_scratch_bytes(const ValidatedLaunch& validated) const {
  const WideInteger size_bytes = WideInteger{compute_volume(validated.grid)} * triton_.scratch_bytes;
  const Device& device = kernel_->get_context().get_device();
  if (size_bytes > device.memory_bytes) {
    throw_kernel_error(kernel_->get_limits(), ErrorCode::out_of_memory,
                       "Launch::grid needs {} bytes of scratch memory ({} for each block), but {} has {}.", size_bytes,
                       triton_.scratch_bytes, device.description, device.memory_bytes);
  }
  return static_cast<std::size_t>(size_bytes) + triton_.scratch_alignment - 1;
}

void LoadedVariant::write_scratch_address(CUdeviceptr address, std::byte* parameters) const {
  const std::vector<ParameterInfo>& layout = kernel_->get_info().parameters;
  const auto aligned = round_up<CUdeviceptr>(address, triton_.scratch_alignment);
  std::memcpy(parameters + layout[layout.size() - triton_.scratch_pointer_count].offset, &aligned, sizeof aligned);
}

}  // namespace cumod::detail
