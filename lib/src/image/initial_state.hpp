#pragma once

#include <string>
#include <unordered_map>

#include "image/code.hpp"

namespace cumod::detail {

/// The initial value of one variable.
struct InitialValue {
  std::size_t hash = 0;  ///< 0 for zeros.
  bool points_to_code = false;
  std::optional<ByteSpan> bytes{};  ///< Unknown in PTX. They point into the code, and zeros follow them.
  std::vector<std::pair<std::size_t, std::size_t>>
      pointers{};  ///< The offset of each address, and a hash of its symbol.

  /// Returns `size_bytes` that stand for the value, with hashes for addresses, or nothing if they are unknown.
  std::optional<std::vector<std::byte>> make_comparable_bytes(std::size_t size_bytes) const;
};

/// The properties of a module that decide whether a global can be migrated to its next version.
struct InitialState {
  std::unordered_map<std::string, InitialValue> values;  ///< By symbol. Includes the compiler's own variables.
  bool has_indirect_calls = false;
};

/// `code` must be a linked cubin or PTX.
InitialState read_initial_state(const CodeState& code);

}  // namespace cumod::detail
