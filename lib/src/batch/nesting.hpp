#pragma once

// Commands and steps are trees that are stored in pre-order in one vector of variants. An alternative with a member
// `body_size` is followed by that many elements, which are its body.
#include <span>

#include "support/variant.hpp"

namespace cumod::detail {

/// Returns the number of elements that the body of `element` has, at all depths.
template <class Variant>
std::size_t get_body_size(const Variant& element) {
  return visit_variant(element, [](const auto& alternative) -> std::size_t {
    if constexpr (requires { alternative.body_size; }) return alternative.body_size;
    return 0;
  });
}

/// `element` must be a reference into its vector.
template <class Variant>
std::span<const Variant> get_body(const Variant& element) {
  return {&element + 1, get_body_size(element)};
}

/// Calls `visit` for each element of `sequence` that is not in the body of another.
template <class Variant, class Visit>
void for_each_outermost(std::span<const Variant> sequence, Visit visit) {
  for (std::size_t index = 0; index < sequence.size(); index += 1 + get_body_size(sequence[index]))
    visit(sequence[index]);
}

}  // namespace cumod::detail
