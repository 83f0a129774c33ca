#include "registry/field_migration.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "format/type_table.hpp"
#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/type_layout.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t bits_per_byte = 8;
/// Beyond this number of fields, a nested struct is migrated as a whole.
constexpr std::size_t max_split_field_count = 1 << 16;

enum class CodeReference { none, possible, certain };

/// Returns whether a value of `type` holds the address of a function, or may lead to one.
CodeReference find_code_reference(const TypeInfo& type) {
  CodeReference result = CodeReference::none;
  std::set<std::pair<const TypeInfo*, bool>> visited;
  for (std::vector pending{std::pair(&type, false)}; !pending.empty();) {
    const auto [current, is_pointee] = pending.back();
    pending.pop_back();
    if (!visited.emplace(current, is_pointee).second) continue;
    const bool is_pointer = current->kind == TypeKind::pointer;
    if (is_pointer && current->element->kind == TypeKind::function && !is_pointee) return CodeReference::certain;
    if (current->kind == TypeKind::function || current->name == ptx_integer_name ||
        (current->kind == TypeKind::opaque && current->size_bytes != 1))
      result = CodeReference::possible;
    if (current->element != nullptr) pending.emplace_back(current->element, is_pointee || is_pointer);
    for (const VariableInfo& field : current->fields) pending.emplace_back(field.type, is_pointee);
  }
  return result;
}

/// Returns whether the two types are structs, or arrays of them with equal lengths.
bool can_split(const TypeInfo& old_type, const TypeInfo& new_type) {
  if (old_type.kind != new_type.kind || old_type.size_bytes == 0 || new_type.size_bytes == 0) return false;
  if (old_type.kind != TypeKind::array) return old_type.kind == TypeKind::structure;
  return can_split(*old_type.element, *new_type.element) &&
         old_type.size_bytes / old_type.element->size_bytes == new_type.size_bytes / new_type.element->size_bytes;
}

/// A range of bits in the old version of a variable, and the corresponding range in the new one.
struct BitRanges {
  std::size_t old_offset;
  std::size_t new_offset;
  std::size_t count;

  bool are_whole_bytes() const { return (old_offset | new_offset | count) % bits_per_byte == 0; }
  ByteSpan get_old_bytes(ByteSpan bytes) const {
    return bytes.subspan(old_offset / bits_per_byte, count / bits_per_byte);
  }

  static std::byte get_bit(ByteSpan bytes, std::size_t index) {
    return bytes[index / bits_per_byte] >> index % bits_per_byte & std::byte{1};
  }

  bool are_equal(ByteSpan old_bytes, ByteSpan new_bytes) const {
    if (are_whole_bytes())
      return std::ranges::equal(get_old_bytes(old_bytes),
                                new_bytes.subspan(new_offset / bits_per_byte, count / bits_per_byte));
    for (std::size_t index = 0; index < count; ++index) {
      if (get_bit(old_bytes, old_offset + index) != get_bit(new_bytes, new_offset + index)) return false;
    }
    return true;
  }

  void copy(ByteSpan old_bytes, std::span<std::byte> new_bytes) const {
    if (are_whole_bytes()) {
      std::ranges::copy(get_old_bytes(old_bytes), new_bytes.subspan(new_offset / bits_per_byte).begin());
      return;
    }
    for (std::size_t index = 0, bit = new_offset; index < count; ++index, ++bit)
      new_bytes[bit / bits_per_byte] ^= (get_bit(old_bytes, old_offset + index) ^ get_bit(new_bytes, bit))
                                        << bit % bits_per_byte;
  }
};

}  // namespace

FieldMigration::FieldMigration(const TypeInfo& old_type, const TypeInfo& new_type, bool may_hold_function)
    : may_hold_function_(may_hold_function),
      has_fields_(can_split(old_type, new_type)),
      is_plain_copy_(old_type.size_bytes == new_type.size_bytes) {
  add_fields(old_type, new_type, {});
}

void FieldMigration::add_fields(const TypeInfo& old_type, const TypeInfo& new_type, Field field) {
  if (++visit_count_ > max_split_field_count || !can_split(old_type, new_type) || field.bit_count != 0) {
    if (field.bit_count == 0) field.bit_count = new_type.size_bytes * bits_per_byte;
    field.reset_reason = find_type_reset_reason(old_type, new_type, field.path);
    return add_field(std::move(field));
  }
  if (new_type.kind == TypeKind::structure) return add_members(old_type, new_type, field);
  const std::size_t element_bytes = new_type.element->size_bytes;
  field.dimensions.push_back({new_type.size_bytes / element_bytes, old_type.element->size_bytes * bits_per_byte,
                              element_bytes * bits_per_byte});
  is_plain_copy_ &= old_type.element->size_bytes == element_bytes;
  add_fields(*old_type.element, *new_type.element, std::move(field));
}

void FieldMigration::add_members(const TypeInfo& old_type, const TypeInfo& new_type, const Field& parent) {
  for (std::size_t index = 0; index < new_type.fields.size(); ++index) {
    const VariableInfo& member = new_type.fields[index];
    const VariableInfo* old_member = find_counterpart(new_type.fields, index, old_type.fields);
    Field field = parent;
    field.path += (parent.path.empty() ? "" : ".") + (member.name.empty() ? "(unnamed)" : escape_string(member.name));
    if (old_member == nullptr || old_member->bit_count != member.bit_count) {
      field.reset_reason = old_member == nullptr ? "is new" : "has another width";
      add_field(std::move(field));
      continue;
    }
    field.old_offset_bits += old_member->offset_bytes * bits_per_byte + old_member->bit_offset;
    field.new_offset_bits += member.offset_bytes * bits_per_byte + member.bit_offset;
    field.bit_count = member.bit_count;
    add_fields(*old_member->type, *member.type, std::move(field));
  }
}

void FieldMigration::add_field(Field field) {
  is_plain_copy_ &= field.reset_reason.empty() && field.old_offset_bits == field.new_offset_bits;
  fields_.push_back(std::move(field));
}

std::string FieldMigration::find_type_reset_reason(const TypeInfo& old_type, const TypeInfo& new_type,
                                                   const std::string& path) const {
  if (old_type.size_bytes != new_type.size_bytes)
    return fmt::format("changed its size from {} to {} bytes", old_type.size_bytes, new_type.size_bytes);
  if (const auto difference = find_layout_difference(old_type, new_type, path.empty() ? "it" : path)) {
    return old_type.name == new_type.name
               ? fmt::format("has another layout ({})", *difference)
               : escape_string(fmt::format("changed its type from {} to {}", old_type.name, new_type.name));
  }
  const CodeReference reference = find_code_reference(old_type);
  if (reference == CodeReference::certain) return "points to a function of the old version";
  if (reference == CodeReference::possible && may_hold_function_)
    return "may lead to a function of the old version: the plugin has indirect calls, and keep_on_reload does not name "
           "it";
  return "";
}

std::optional<std::string> FieldMigration::find_reset_reason() const {
  if (has_fields_ || fields_.front().reset_reason.empty()) return std::nullopt;
  return "it " + fields_.front().reset_reason;
}

template <class Visit>
void FieldMigration::for_each_instance(std::span<const Dimension> dimensions, std::size_t old_bits,
                                       std::size_t new_bits, Visit& visit) {
  if (dimensions.empty()) return visit(old_bits, new_bits);
  const auto [count, old_stride_bits, new_stride_bits] = dimensions.front();
  for (std::size_t index = 0; index < count; ++index)
    for_each_instance(dimensions.subspan(1), old_bits + index * old_stride_bits, new_bits + index * new_stride_bits,
                      visit);
}

std::optional<std::string> FieldMigration::migrate(const Values& values,
                                                   const std::function<bool(ByteSpan)>& points_into_old_version) const {
  std::vector<std::string> resets;
  for (const Field& field : fields_) {
    std::string_view reason = field.reset_reason;
    auto migrate_instance = [&](std::size_t old_bits, std::size_t new_bits) {
      const BitRanges ranges{old_bits, new_bits, field.bit_count};
      if (!values.old_initial.empty() && !ranges.are_equal(values.old_initial, values.new_initial)) {
        reason = "has another initial value";
      } else if (field.bit_count >= sizeof(void*) * bits_per_byte &&
                 points_into_old_version(ranges.get_old_bytes(values.old_value))) {
        reason = "points into the old version";
      } else {
        ranges.copy(values.old_value, values.new_value);
      }
    };
    if (reason.empty())
      for_each_instance(field.dimensions, field.old_offset_bits, field.new_offset_bits, migrate_instance);
    if (!reason.empty()) resets.push_back(fmt::format("its field {} {}", field.path, reason));
  }
  if (resets.empty()) return std::nullopt;
  return join_list(resets);
}

}  // namespace cumod::detail
