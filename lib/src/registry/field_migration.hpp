#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <cumod/types.hpp>

#include "support/bytes.hpp"

namespace cumod::detail {

/// The correspondence, by name and type, between the fields of two versions of a global. It calls no driver function.
class FieldMigration {
 public:
  /// With `may_hold_function`, an untyped pointer is assumed to lead to a function of the old version.
  FieldMigration(const TypeInfo& old_type, const TypeInfo& new_type, bool may_hold_function);

  /// Returns whether the global is a struct, or an array of structs whose length is unchanged.
  bool has_fields() const { return has_fields_; }
  /// Returns whether the types allow all bytes to be copied at once.
  bool is_plain_copy() const { return is_plain_copy_; }
  /// Returns why the types rule out migrating a global that has no fields.
  std::optional<std::string> find_reset_reason() const;

  struct Values {
    ByteSpan old_value;
    std::span<std::byte> new_value;  ///< Holds the initial value before the migration.
    ByteSpan old_initial;            ///< These two are empty if they are unknown.
    ByteSpan new_initial;
  };
  /// Copies the fields that stay valid. Returns which of the others were reset and why, if there are any.
  std::optional<std::string> migrate(const Values& values,
                                     const std::function<bool(ByteSpan)>& points_into_old_version) const;

 private:
  /// An enclosing array of structs.
  struct Dimension {
    std::size_t count;
    std::size_t old_stride_bits;
    std::size_t new_stride_bits;
  };
  /// A field that is copied or reset as a whole. Its offsets are those in the first element of each dimension.
  struct Field {
    std::string path;
    std::size_t old_offset_bits = 0;
    std::size_t new_offset_bits = 0;
    std::size_t bit_count = 0;
    std::vector<Dimension> dimensions{};
    std::string reset_reason{};  ///< A predicate such as "is new", or empty.
  };

  void add_fields(const TypeInfo& old_type, const TypeInfo& new_type, Field field);
  void add_members(const TypeInfo& old_type, const TypeInfo& new_type, const Field& parent);
  void add_field(Field field);
  std::string find_type_reset_reason(const TypeInfo& old_type, const TypeInfo& new_type, const std::string& path) const;
  template <class Visit>
  static void for_each_instance(std::span<const Dimension> dimensions, std::size_t old_bits, std::size_t new_bits,
                                Visit& visit);

  bool may_hold_function_;
  bool has_fields_;
  bool is_plain_copy_;
  std::size_t visit_count_ = 0;
  std::vector<Field> fields_;
};

}  // namespace cumod::detail
