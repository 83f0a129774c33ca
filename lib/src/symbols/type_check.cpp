#include "symbols/type_check.hpp"

#include <cuda.h>

#include <algorithm>

#include "format/type_table.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/number_type.hpp"

namespace cumod::detail {
namespace {

bool is_struct(const TypeInfo& type) { return type.kind == TypeKind::structure || type.kind == TypeKind::union_type; }

/// Finds the representation that all scalars in a type share.
class UniformRepresentation {
 public:
  static std::optional<Representation> find(const TypeInfo& type) {
    UniformRepresentation search;
    return search.visit(type) ? search.found_ : std::nullopt;
  }

 private:
  static constexpr std::size_t max_visit_count = 1 << 12;

  bool visit(const TypeInfo& outer_type) {
    const TypeInfo& type = strip_arrays(outer_type);
    if (++visit_count_ > max_visit_count) return false;
    if (is_struct(type)) return std::ranges::all_of(type.fields, [&](const auto& field) { return visit(*field.type); });
    const std::optional<Representation> representation = find_representation(type);
    if (!found_) found_ = representation;
    return representation && are_equivalent(*found_, *representation, true);
  }

  std::optional<Representation> found_;
  std::size_t visit_count_ = 0;
};

/// The elements of an array, or one value.
struct Element {
  std::size_t size_bytes;
  std::optional<Representation> representation;  ///< Nothing for a host struct, and for a struct of mixed scalars.
  bool is_struct;

  explicit Element(ArgumentType type)
      : size_bytes(type.element_bytes),
        representation(find_representation(type.scalar, type.element_bytes)),
        is_struct(type.scalar == ScalarType::structure) {}
  explicit Element(const TypeInfo& type)
      : size_bytes(type.size_bytes),
        representation(UniformRepresentation::find(type)),
        is_struct(detail::is_struct(type)) {}

  bool is_untyped() const { return !is_struct && !representation; }
  bool is_scalar() const { return !is_struct && representation && representation->size_bytes == size_bytes; }
  bool is_character() const { return is_scalar() && representation->encoding == Encoding::character; }
  bool has_reduced_precision() const {
    return representation && representation->encoding >= Encoding::half && representation->encoding < Encoding::pointer;
  }
  bool is_builtin() const {
    return is_scalar() && !has_reduced_precision() && representation->encoding != Encoding::pointer;
  }
};

/// Returns whether `storage` is an unsigned integer, or a vector or struct of them, that can hold the bits of
/// `content`.
bool can_store_bits(const Element& storage, const Element& content) {
  const auto [encoding, size_bytes] = *storage.representation;
  if (encoding != Encoding::unsigned_integer && encoding != Encoding::character && encoding != Encoding::integer)
    return false;
  if (size_bytes == content.representation->size_bytes)
    return content.has_reduced_precision() || content.representation->encoding == Encoding::pointer;
  return storage.is_scalar() && size_bytes == content.size_bytes &&
         content.representation->encoding != Encoding::floating_point;
}

/// Returns whether memory that holds `host` elements may be accessed as `device` elements.
bool are_compatible(const Element& device, const Element& host, bool ignores_sign) {
  if (device.is_untyped() || host.is_untyped()) return true;
  if ((host.is_character() && !device.is_builtin()) || (device.is_character() && !host.is_builtin())) return true;
  if (host.is_struct && device.is_scalar()) return host.size_bytes % device.size_bytes == 0;
  if (!host.representation || !device.representation) return host.size_bytes == device.size_bytes;
  if (host.size_bytes != device.size_bytes && !host.is_scalar() && !device.is_scalar()) return false;
  return are_equivalent(*device.representation, *host.representation, ignores_sign || device.is_struct) ||
         can_store_bits(device, host) || can_store_bits(host, device);
}

/// The host type lacks its enclosing `std::array`, so a device struct that only wraps an array is unwrapped too.
bool accepts_elements(const TypeInfo& type, const Element& host, bool ignores_sign) {
  const TypeInfo& element = strip_arrays(type);
  if (are_compatible(Element(element), host, ignores_sign)) return true;
  const TypeInfo* wrapped = element.fields.size() == 1 ? element.fields.front().type : nullptr;
  return wrapped != nullptr && wrapped->kind == TypeKind::array && wrapped->size_bytes == element.size_bytes &&
         accepts_elements(*wrapped, host, ignores_sign);
}

bool accepts_pointer(const TypeInfo& type, ArgumentType pointer) {
  if (type.kind == TypeKind::pointer) return accepts_elements(*type.element, Element(pointer), false);
  if (type.kind != TypeKind::number) return type.kind != TypeKind::enumeration;
  return type.name == ptx_integer_name || type.name == "CUdeviceptr" || type.name == "uintptr_t";
}

std::string prepend_article(std::string_view type) {
  return fmt::format("{} {}", contains("aeiouAEIOU", type.substr(0, 1)) ? "an" : "a", escape_string(type));
}

}  // namespace

bool accepts_argument(const TypeInfo& type, ArgumentType argument) {
  if (argument.is_pointer != 0) return accepts_pointer(type, argument);
  if (argument.scalar == ScalarType::untyped) return true;
  if (type.kind == TypeKind::pointer) return argument.scalar == get_builtin_type<CUdeviceptr>();
  const Element parameter(type);
  if (parameter.representation && parameter.representation->encoding == Encoding::ptx_bits)
    return argument.scalar != get_builtin_type<float>() && argument.scalar != get_builtin_type<double>();
  if (argument.scalar == ScalarType::structure) return !parameter.is_builtin();
  return are_compatible(parameter, Element(argument), true);
}

bool accepts_global_element(const TypeInfo& type, ArgumentType element) {
  const TypeInfo& element_type = strip_arrays(type);
  if (Element(element_type).is_character() && type.kind == TypeKind::array) return true;
  if (element.is_pointer != 0) return accepts_pointer(element_type, element);
  return accepts_elements(type, Element(element), true);
}

std::string describe_type(ArgumentType type) {
  const std::string size = pluralize(type.element_bytes, "byte");
  const std::string element = prepend_article(format_element_type(type));
  if (type.is_pointer == 0) return fmt::format("{} ({})", element, size);
  if (type.scalar == ScalarType::untyped) return "a pointer (8 bytes)";
  if (Element(type).is_scalar() && type.scalar < ScalarType::integer) return element + "* (8 bytes)";
  return fmt::format("a pointer to {} of {}", element, size);
}

std::string describe_type(const TypeInfo& type, std::size_t size_bytes) {
  const std::string name = prepend_article(type.name.empty() ? "struct" : type.name);
  if (type.kind == TypeKind::pointer && is_struct(*type.element))
    return fmt::format("{} (to a struct of {})", name, pluralize(type.element->size_bytes, "byte"));
  return fmt::format("{} ({})", name, pluralize(size_bytes, "byte"));
}

}  // namespace cumod::detail
