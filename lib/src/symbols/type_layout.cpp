#include "symbols/type_layout.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "support/error.hpp"
#include "support/text.hpp"
#include "symbols/number_type.hpp"

namespace cumod::detail {
namespace {

std::string format_offset(const VariableInfo& field) {
  if (field.bit_count == 0) return std::to_string(field.offset_bytes);
  return fmt::format("{} (bit {}, width {})", field.offset_bytes, field.bit_offset, field.bit_count);
}

bool has_same_offset(const VariableInfo& left, const VariableInfo& right) {
  return std::tie(left.offset_bytes, left.bit_offset, left.bit_count) ==
         std::tie(right.offset_bytes, right.bit_offset, right.bit_count);
}

/// A breadth-first comparison, because types can form long cycles.
class LayoutComparison {
 public:
  void add_pair(const TypeInfo& old_type, const TypeInfo& new_type, std::string path, bool ignores_sign = false) {
    constexpr std::size_t max_path_length = 512;
    path.resize(std::min(path.size(), max_path_length));
    if (ignores_sign || visited_.emplace(&old_type, &new_type).second)
      pending_.push_back({old_type, new_type, std::move(path), ignores_sign});
  }

  std::optional<std::string> run() {
    for (; !pending_.empty(); pending_.pop_front()) {
      if (const auto difference = compare(pending_.front())) return escape_string(*difference);
    }
    return std::nullopt;
  }

 private:
  struct Pair {
    const TypeInfo& old_type;
    const TypeInfo& new_type;
    std::string path;
    bool ignores_sign;
  };

  std::optional<std::string> compare(const Pair& pair) {
    const auto& [old_type, new_type, path, ignores_sign] = pair;
    if (old_type.kind == TypeKind::opaque || new_type.kind == TypeKind::opaque) return std::nullopt;
    if (old_type.kind == TypeKind::pointer && new_type.kind == TypeKind::pointer) {
      add_pair(*old_type.element, *new_type.element, path + "[0]");
      return std::nullopt;
    }
    bool is_equal = old_type.size_bytes == new_type.size_bytes;
    const auto old_scalar = find_representation(old_type);
    const auto new_scalar = find_representation(new_type);
    if (old_scalar && new_scalar) {
      is_equal &= are_equivalent(*old_scalar, *new_scalar, ignores_sign);
    } else if (old_type.kind != new_type.kind) {
      is_equal = false;
    } else if (auto difference = compare_fields(pair)) {
      return difference;
    } else if (old_type.kind == TypeKind::array) {
      add_pair(*old_type.element, *new_type.element, path + "[0]");
      // If the counts are equal, the elements tell more about a change of size.
      is_equal |=
          old_type.size_bytes * new_type.element->size_bytes == new_type.size_bytes * old_type.element->size_bytes &&
          old_type.size_bytes != 0 && new_type.size_bytes != 0;
    }
    if (is_equal) return std::nullopt;
    return fmt::format("the type of {} changed from {} ({}) to {} ({})", path, old_type.name,
                       pluralize(old_type.size_bytes, "byte"), new_type.name, pluralize(new_type.size_bytes, "byte"));
  }

  std::optional<std::string> compare_fields(const Pair& pair) {
    const std::vector<VariableInfo>& old_fields = pair.old_type.fields;
    const std::vector<VariableInfo>& new_fields = pair.new_type.fields;
    const auto format_path = [&](const VariableInfo& field) {
      return field.name.empty() ? pair.path : pair.path + "." + field.name;
    };
    const std::string size_change = pair.old_type.size_bytes == pair.new_type.size_bytes
                                        ? ""
                                        : fmt::format(", and the struct's size changed from {} to {} bytes",
                                                      pair.old_type.size_bytes, pair.new_type.size_bytes);
    std::vector<bool> is_matched(new_fields.size());
    std::optional<std::string> removal;
    for (std::size_t index = 0; index < old_fields.size(); ++index) {
      const VariableInfo& old_field = old_fields[index];
      const VariableInfo* new_field = find_counterpart(old_fields, index, new_fields);
      if (new_field == nullptr) new_field = find_renamed_field(old_field, old_fields, new_fields, is_matched);
      if (new_field == nullptr) {
        if (!removal)
          removal = fmt::format("the field {} at offset {} was removed{}", format_path(old_field),
                                format_offset(old_field), size_change);
        continue;
      }
      if (!has_same_offset(old_field, *new_field)) {
        return fmt::format("the field {} moved from offset {} to offset {}{}", format_path(old_field),
                           format_offset(old_field), format_offset(*new_field), size_change);
      }
      is_matched[static_cast<std::size_t>(new_field - new_fields.data())] = true;
      add_pair(*old_field.type, *new_field->type, format_path(old_field));
    }
    const auto unmatched = std::find(is_matched.begin(), is_matched.end(), false);
    if (removal || unmatched == is_matched.end()) return removal;
    const VariableInfo& added = new_fields[static_cast<std::size_t>(unmatched - is_matched.begin())];
    return fmt::format("the field {} was added at offset {}{}", format_path(added), format_offset(added), size_change);
  }

  /// Returns a field with a new name at the offset of `old_field`, or null.
  static const VariableInfo* find_renamed_field(const VariableInfo& old_field, std::span<const VariableInfo> old_fields,
                                                std::span<const VariableInfo> new_fields,
                                                const std::vector<bool>& is_matched) {
    for (std::size_t index = 0; index < new_fields.size(); ++index) {
      if (!is_matched[index] && has_same_offset(old_field, new_fields[index]) &&
          find_counterpart(new_fields, index, old_fields) == nullptr)
        return &new_fields[index];
    }
    return nullptr;
  }

  std::deque<Pair> pending_;
  std::set<std::pair<const TypeInfo*, const TypeInfo*>> visited_;
};

}  // namespace

const VariableInfo* find_counterpart(std::span<const VariableInfo> variables, std::size_t index,
                                     std::span<const VariableInfo> others) {
  const std::string& name = variables[index].name;
  auto earlier_count = std::ranges::count(variables.first(index), name, &VariableInfo::name);
  for (const VariableInfo& other : others) {
    if (other.name == name && earlier_count-- == 0) return &other;
  }
  return nullptr;
}

std::optional<std::string> find_layout_difference(const TypeInfo& old_type, const TypeInfo& new_type,
                                                  const std::string& path) {
  LayoutComparison comparison;
  comparison.add_pair(old_type, new_type, path);
  return comparison.run();
}

std::optional<std::string> find_global_difference(const std::string& name, const VariableInfo* old_global,
                                                  const VariableInfo* new_global) {
  if (old_global == nullptr || new_global == nullptr) return std::nullopt;
  if (new_global->is_const && !old_global->is_const) return escape_string(name) + " became const";
  const auto get_element = [](const TypeInfo& type) { return type.kind == TypeKind::array ? type.element : &type; };
  return find_layout_difference(*get_element(*old_global->type), *get_element(*new_global->type),
                                old_global->type->kind == TypeKind::array ? name + "[0]" : name);
}

std::optional<std::string> find_layout_difference(std::span<const VariableInfo> old_parameters,
                                                  std::span<const VariableInfo> new_parameters) {
  LayoutComparison comparison;
  for (std::size_t index = 0; index < old_parameters.size(); ++index) {
    const std::string& name = old_parameters[index].name;
    const VariableInfo* counterpart = name.empty() ? nullptr : find_counterpart(old_parameters, index, new_parameters);
    if (counterpart != nullptr && counterpart != &new_parameters[index]) {
      return fmt::format("{} moved from parameter {} to parameter {}", escape_string(name), index + 1,
                         counterpart - new_parameters.data() + 1);
    }
    comparison.add_pair(*old_parameters[index].type, *new_parameters[index].type,
                        name.empty() ? fmt::format("parameter {}", index + 1) : name, true);
  }
  return comparison.run();
}

}  // namespace cumod::detail
