#include "format/type_table.hpp"

#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

class TypeValidator {
 public:
  /// Returns the depth of the types in `type`. `depth` is the number of types that enclose it.
  std::size_t validate_type(const TypeInfo& type, std::size_t depth) {
    check_limit(depth, limits::type_depth, "levels of nested types or more");
    if (const auto found = heights_.find(&type); found != heights_.end()) return found->second;
    check_limit(type.fields.size(), limits::fields, "fields in one struct");
    const bool has_fields = type.kind == TypeKind::structure || type.kind == TypeKind::union_type;
    bool is_valid =
        (has_fields || type.fields.empty()) && (type.kind != TypeKind::pointer || type.size_bytes == sizeof(void*));
    std::size_t height = 0;
    if (is_valid && type.kind == TypeKind::array) {
      const std::size_t element_bytes = type.element->size_bytes;
      is_valid = element_bytes == 0 ? type.size_bytes == 0 : type.size_bytes % element_bytes == 0;
      height = validate_type(*type.element, depth + 1) + 1;
    }
    for (const VariableInfo& field : type.fields) {
      is_valid &= field.bit_offset < 8 && field.offset_bytes <= type.size_bytes &&
                  get_storage_bytes(field) <= type.size_bytes - field.offset_bytes;
      height = std::max(height, validate_type(*field.type, depth + 1) + 1);
    }
    if (!is_valid) throw_invalid_image("is corrupt: the layout of the type {} is invalid.", quote_string(type.name));
    check_limit(height, limits::type_depth, "levels of nested types or more");
    return heights_[&type] = height;
  }

 private:
  std::unordered_map<const TypeInfo*, std::size_t> heights_;
};

}  // namespace

void TypeTable::count_bytes(std::size_t size_bytes) {
  check_limit(size_bytes_ += size_bytes, limits::type_table_bytes, "bytes of type information or more");
}

TypeInfo& TypeTable::add_type(TypeInfo type) {
  count_bytes(sizeof type + type.name.size());
  return types_.emplace_back(std::move(type));
}

void TypeTable::add_variable(std::vector<VariableInfo>& variables, VariableInfo variable) {
  count_bytes(sizeof variable + variable.name.size());
  variables.push_back(std::move(variable));
}

void TypeTable::validate() const {
  TypeValidator validator;
  for (const TypeInfo& type : types_) validator.validate_type(type, 0);
}

}  // namespace cumod::detail
