#include "memory/resource.hpp"

#include "support/text.hpp"

namespace cumod::detail {

std::string Resource::describe() const {
  switch (kind) {
    case Kind::global: return fmt::format("{} in {}", escape_string(info->name()), module->get_name());
    case Kind::texture: return "a texture";
    case Kind::surface: return "a surface";
    case Kind::pinned_buffer: return "a pinned buffer of " + pluralize(size_bytes, "byte");
    case Kind::buffer: break;
  }
  return "a buffer of " + pluralize(size_bytes, "byte");
}

bool Resource::is_accessible_across_contexts(const ContextState& other) const {
  if (kind == Kind::texture || kind == Kind::surface) return context->shares_memory_with(other);
  if (kind != Kind::pinned_buffer && !is_in_space(Space::managed) && !other.can_access(*context)) return false;
  mark_used_by(other);
  return true;
}

std::uint64_t Resource::expose() const {
  usage->is_exposed = true;
  if (!is_in_space(Space::constant)) return value;
  // The address of a slice leads to the whole variable.
  module->get_constant_bank().add_external_range({variable_address, variable_address + info->size_bytes});
  return value;
}

void Resource::throw_not_writable() const {
  throw_error(ErrorCode::invalid_argument,
              "Cannot write {}: it is declared const, so kernels may use its initial value instead of reading it. "
              "Remove const from the declaration.",
              describe());
}

void Resource::throw_out_of_range(const ElementRange& range) const {
  const char* unit = range.element_bytes == 1 ? "byte" : "element";
  const std::string capacity = pluralize(size_bytes / range.element_bytes, unit);
  if (range.is_whole) {
    throw_error(ErrorCode::invalid_argument, "Got {} for {}, which holds {}. Use write_at or read_at for a subrange.",
                pluralize(range.count, unit), describe(), capacity);
  }
  throw_error(ErrorCode::invalid_argument, "A range of {} at offset {} is out of bounds for {}, which holds {}.",
              pluralize(range.count, unit), range.first, describe(), capacity);
}

}  // namespace cumod::detail
