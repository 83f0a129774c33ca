#pragma once

#include <array>

#include "support/tools.hpp"

namespace test {

/// The versions that tests/fixtures/triton has.
inline constexpr std::array<std::string_view, 4> triton_versions{"3.3", "3.4", "3.5", "3.6"};

inline Path get_triton_path(std::string_view name, std::string_view version = "3.6") {
  return get_fixture_path("triton") / version / name;
}

/// Returns the content of the file at `path` with the first `from`, which must occur, replaced by `to`.
inline std::string read_edited_file(const Path& path, std::string_view from, std::string_view to) {
  std::string text = read_file(path);
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace test
