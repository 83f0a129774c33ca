#include <cumod/tensor_map.hpp>

#include <cumod/context.hpp>

#include "api/handles.hpp"
#include "memory/tensor_map.hpp"
#include "symbols/number_type.hpp"
#include "symbols/type_check.hpp"

namespace cumod {

using detail::Access;

namespace {

/// Integers that tensor maps have only without a sign get the unsigned type, because a copy only moves their bits.
CUtensorMapDataType deduce_tensor_data_type(detail::ArgumentType pointer_type) {
  using detail::Encoding;
  const auto element = find_representation(pointer_type.scalar, pointer_type.element_bytes);
  if (!element || element->size_bytes != pointer_type.element_bytes || element->size_bytes > sizeof(double)) {
    detail::throw_error(ErrorCode::invalid_argument,
                        "the buffer is {}, which has no CUtensorMapDataType. Set data_type.",
                        describe_type(pointer_type));
  }
  const Encoding encoding = element->encoding;
  if (encoding == Encoding::half) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (encoding == Encoding::bfloat16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (element->size_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (element->size_bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const bool is_wide = element->size_bytes == sizeof(double);
  if (encoding == Encoding::floating_point)
    return is_wide ? CU_TENSOR_MAP_DATA_TYPE_FLOAT64 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (encoding == Encoding::signed_integer)
    return is_wide ? CU_TENSOR_MAP_DATA_TYPE_INT64 : CU_TENSOR_MAP_DATA_TYPE_INT32;
  return is_wide ? CU_TENSOR_MAP_DATA_TYPE_UINT64 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

}  // namespace

TensorMap Context::encode_tensor_map(const Memory& memory, detail::ArgumentType pointer_type,
                                     const TensorMapOptions& options) const try {
  const detail::ContextState& context = Access::get_state(*this);
  const detail::ContextScope scope(context);
  if (context.get_device().target.sm < 90) {
    detail::throw_error(ErrorCode::unsupported, "tensor maps require sm_90 or later, but the GPU is {}.",
                        context.get_device().description);
  }
  detail::SharedReloadLock reload_lock;
  const detail::ResourcePointer& resource = Access::get_state(memory).get(reload_lock);
  if (!resource->is_accessible_from(context)) {
    resource->context->check_alive();
    detail::throw_error(ErrorCode::wrong_context, "{} cannot access {} of {}.", context.get_name(),
                        resource->describe(), resource->context->get_name());
  }
  const CUtensorMapDataType data_type = options.data_type ? *options.data_type : deduce_tensor_data_type(pointer_type);
  const auto encoded = std::make_shared<CUtensorMap>();
  detail::encode_tensor_map(
      context, validate_tensor(*resource, detail::get_tensor_element_bytes(data_type), options.shape, options.strides),
      {data_type, options.box, options.element_strides, options.swizzle, options.l2_promotion, options.padding},
      *encoded);
  TensorMap map;
  map.value_ = encoded;
  map.memory_ = detail::wrap_resource<Memory>(resource);  // The address is encoded, so a reload must not rebind it.
  return map;
} catch (const Error& error) {
  detail::rethrow_with_prefix("create_tensor_map: ", error);
}

}  // namespace cumod
