#pragma once

#include <string>
#include <string_view>

#include <cumod/export.hpp>

namespace cumod {

/// A GPU architecture such as sm_90 or sm_100f.
struct CUMOD_EXPORT Target {
  /// The suffix of the architecture's name.
  enum class Variant {
    plain,     ///< No suffix.
    specific,  ///< `a`: the code runs only on this SM.
    family,    ///< `f`: the code runs on this SM and on later members of its family.
  };

  int sm = 0;                        ///< The compute capability times ten.
  Variant variant = Variant::plain;  ///< The suffix.

  /// Parses `text`, such as "sm_90a", "compute_90" or "90". Throws `invalid_argument` for any other form.
  [[nodiscard]] static Target parse(std::string_view text);

  /// Returns the name that compilers use, such as "sm_90a". Returns "any" if `sm` is 0, as it is for CUDA source and
  /// for LTO-IR outside a fatbin.
  [[nodiscard]] std::string name() const;

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace cumod
