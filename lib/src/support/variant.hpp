#pragma once

#include <utility>
#include <variant>
#include <vector>

namespace cumod::detail {

/// Calls the one of `functions` that accepts the alternative that `variant` holds.
template <class Variant, class... Functions>
decltype(auto) visit_variant(Variant&& variant, Functions... functions) {
  struct Overloads : Functions... {
    using Functions::operator()...;
  };
  return std::visit(Overloads{std::move(functions)...}, std::forward<Variant>(variant));
}

/// Appends a value-initialized `Alternative` to `variants`, and returns it. Filling that in avoids the store-forwarding
/// stall of copying a temporary.
template <class Alternative, class Variant>
Alternative& emplace_alternative(std::vector<Variant>& variants) {
  return *std::get_if<Alternative>(&variants.emplace_back(std::in_place_type<Alternative>));
}

}  // namespace cumod::detail
