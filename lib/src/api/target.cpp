#include <cumod/target.hpp>

#include "format/target.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod {

Target Target::parse(std::string_view text) {
  if (const auto target = detail::parse_target(text)) return *target;
  detail::throw_error(ErrorCode::invalid_argument,
                      "{} is not a GPU architecture. Expected a name such as sm_90 or sm_90a.",
                      detail::quote_string(text));
}

std::string Target::name() const { return detail::format_target(*this); }

}  // namespace cumod
