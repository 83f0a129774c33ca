#pragma once

#include <fmt/format.h>

#include "support/tools.hpp"

namespace test {

/// Returns the plugin of `make_counter_ptx(1)`. Each `number` gives different code with the same behavior.
inline cumod::Image make_counter_version(int number) {
  return cumod::Image::from_text(make_counter_ptx(1, 0, fmt::format(".global .u32 mark_{};", number)));
}

/// Returns the messages of the refusals in `changes`, and a line "name: reason" for each global that was reset.
inline std::string format_resets(const cumod::Changes& changes) {
  std::string text;
  for (const cumod::Refusal& refusal : changes.refused) text += refusal.error.what();
  for (const cumod::Replacement& replacement : changes.replaced) {
    for (const auto& [name, reason] : replacement.reset) text += fmt::format("{}: {}\n", name, reason);
  }
  return text;
}

}  // namespace test
