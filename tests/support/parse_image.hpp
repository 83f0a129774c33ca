#pragma once

#include <span>

#include <cumod/image.hpp>

#include "api/access.hpp"
#include "image/initial_state.hpp"
#include "image/typed_lookup.hpp"
#include "registry/field_migration.hpp"

namespace test {

/// Runs every parser that precedes a compiler or the driver on `bytes`. Returns false for `invalid_image`.
inline bool parse_image(std::span<const std::byte> bytes) {
  try {
    const cumod::Image image = cumod::Image::from_bytes(bytes);
    for (const cumod::Code& code : image.codes()) {
      const cumod::detail::CodeState& state = cumod::detail::Access::get_state(code);
      for (const cumod::KernelInfo& kernel : code.kernels()) {
        const cumod::detail::Signature signature = make_signature(state, kernel);
        signature.describe_mismatch(std::vector(signature.size(), cumod::detail::get_argument_type<float*>()));
        signature.find_difference(signature);
      }
      for (const cumod::GlobalInfo& global : code.globals()) {
        if (const cumod::VariableInfo* variable = find_global_type(state, global))
          cumod::detail::FieldMigration(*variable->type, *variable->type, true).find_reset_reason();
      }
      if (code.kind() == cumod::CodeKind::cubin || code.kind() == cumod::CodeKind::ptx) read_initial_state(state);
      try {
        code.kernel("ns::absent<int>(float*)");
      } catch (const cumod::Error&) {  // The suggestion in the message demangles every symbol.
      }
    }
    image.select({90});
    return true;
  } catch (const cumod::Error& error) {
    return error.code() != cumod::ErrorCode::invalid_image;
  }
}

}  // namespace test
