#pragma once

#include <memory>
#include <string>
#include <vector>

#include "image/code.hpp"

namespace cumod::detail {

struct ImageState;
using ImagePointer = std::shared_ptr<const ImageState>;

enum class Origin { file, memory };

/// The code objects of a file, or of one of its units. A unit is the code of one translation unit or one device link,
/// for all its targets. Immutable once it is shared.
struct ImageState : std::enable_shared_from_this<ImageState> {
  ImageState(std::string escaped_name, Origin image_origin, std::vector<CodePointer> all_codes)
      : name(std::move(escaped_name)), origin(image_origin), codes(std::move(all_codes)) {}

  /// Returns `units`, or this image if it is its own only unit.
  std::vector<ImagePointer> list_units() const { return units.empty() ? std::vector{shared_from_this()} : units; }

  std::string name;  ///< Escaped.
  Origin origin;
  std::vector<CodePointer> codes;          ///< The code objects of all units.
  std::vector<ImagePointer> units;         ///< Empty unless there are several.
  Lazy<Description> combined_description;  ///< The result of `describe_image` for several units.
};

/// Returns an image whose only code object is `code`.
inline ImagePointer make_image(const CodePointer& code, Origin origin = Origin::memory) {
  return std::make_shared<ImageState>(code->get_name(), origin, std::vector{code});
}

}  // namespace cumod::detail
