#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include <cumod/export.hpp>
#include <cumod/host_type.hpp>
#include <cumod/memory.hpp>

namespace cumod {

class TensorDescriptor;
class TensorMap;

namespace detail {

/// The type of a `TensorDescriptor`. No parameter of an ordinary kernel has its size.
inline constexpr ArgumentType tensor_descriptor_type{0, ScalarType::structure};

template <class T>
concept DeviceResource = std::is_base_of_v<ResourceHandle, T>;

template <class T>
constexpr ArgumentType get_argument_type() {
  if constexpr (std::is_base_of_v<Memory, T>) {
    if constexpr (requires { typename T::Element; }) {
      return get_argument_type<typename T::Element*>();
    } else {
      return get_argument_type<void*>();
    }
  } else if constexpr (DeviceResource<T>) {
    return get_argument_type<CUtexObject>();
  } else if constexpr (std::is_same_v<std::remove_cv_t<T>, TensorDescriptor>) {
    return tensor_descriptor_type;
  } else if constexpr (std::is_same_v<std::remove_cv_t<T>, TensorMap>) {
    return get_value_type<CUtensorMap>();
  } else {
    static_assert(BitwiseCopyable<T> && !std::is_array_v<T>,
                  "A kernel argument is copied byte by byte. Upload host data, and pass the Buffer.");
    return get_value_type<std::remove_cv_t<T>>();
  }
}

/// One argument of a call: the bytes of a value, or a resource that supplies them. A tensor map or descriptor has
/// both: its value refers to the memory of the resource.
struct Argument {
  const void* value;
  const std::shared_ptr<ResourceSlot>* resource;
  ArgumentType type;
};

template <class T>
Argument to_argument(const T& value) {
  constexpr ArgumentType type = get_argument_type<T>();
  if constexpr (DeviceResource<T>) {
    return {nullptr, &static_cast<const ResourceHandle&>(value).state_, type};
  } else if constexpr (std::is_same_v<T, TensorDescriptor>) {
    return {&value.value_, to_argument(value.memory_).resource, type};
  } else if constexpr (std::is_same_v<T, TensorMap>) {
    return {value.value_.get(), to_argument(value.memory_).resource, type};
  } else if constexpr (std::is_null_pointer_v<T>) {
    static constexpr const void* null = nullptr;
    return {&null, nullptr, type};
  } else {
    return {std::addressof(value), nullptr, type};
  }
}

template <class Signature>
struct SignatureTypes;
template <class... Parameters>
struct SignatureTypes<void(Parameters...)> {
  static constexpr std::array<ArgumentType, sizeof...(Parameters)> value{get_argument_type<Parameters>()...};
};

/// Returns whether a `Given` is accepted for a `Parameter` although C++ has no such conversion.
template <class Parameter, class Given>
constexpr bool is_passed_unconverted() {
  if constexpr (!std::is_pointer_v<Parameter> && !std::is_same_v<Parameter, CUdeviceptr>) {
    return false;
  } else if constexpr (std::is_pointer_v<Parameter> && DeviceResource<Given> && requires { typename Given::Element; }) {
    using Element = typename Given::Element;
    return std::is_convertible_v<Element*, Parameter> || std::is_same_v<Element, std::byte>;
  } else if constexpr (DeviceResource<Given>) {
    return std::is_base_of_v<Memory, Given> || !std::is_pointer_v<Parameter>;
  } else {
    return std::is_same_v<Given, CUdeviceptr> || std::is_same_v<Given, void*> || std::is_null_pointer_v<Given>;
  }
}

template <class Given, class Parameter>
concept PassesAs = is_passed_unconverted<Parameter, Given>() ||
    (std::is_convertible_v<const Given&, Parameter> && !std::is_array_v<Given>);

template <class Parameter, class Given>
decltype(auto) convert_argument(const Given& given) {
  if constexpr (is_passed_unconverted<Parameter, Given>() || std::is_same_v<Parameter, Given>) {
    return given;
  } else {
    return static_cast<Parameter>(given);
  }
}

}  // namespace detail

/// An argument list built at run time. It owns copies of its values, and can be launched many times.
class CUMOD_EXPORT Arguments {
 public:
  /// Appends `value`, which may be of any type that `Kernel::operator()` takes. The launch checks its type.
  template <class T>
  Arguments& add(const T& value) {
    return append(detail::to_argument(value));
  }

  /// Appends the bytes of `value`, of which the launch checks only the size. Throws `invalid_argument` if they exceed
  /// the parameter space of a kernel.
  Arguments& add_bytes(std::span<const std::byte> value);

  /// Returns the number of arguments.
  [[nodiscard]] std::size_t size() const { return items_.size(); }

 private:
  friend class Kernel;
  friend class Batch;

  struct Item {
    std::vector<std::byte> value;
    std::optional<std::shared_ptr<detail::ResourceSlot>> resource;
    detail::ArgumentType type;
  };
  Arguments& append(const detail::Argument& argument);
  void visit_arguments(const std::function<void(std::span<const detail::Argument>)>& visitor) const;

  std::vector<Item> items_;
};

}  // namespace cumod
