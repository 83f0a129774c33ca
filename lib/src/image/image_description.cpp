#include "image/image_description.hpp"

#include <algorithm>
#include <iterator>

#include "image/select.hpp"

namespace cumod::detail {
namespace {

/// Returns the first code object of `unit` that has a kernel or a global, or else its first code object.
const CodeState& find_representative_code(const ImageState& unit) {
  const auto found =
      std::ranges::find_if(unit.codes, [](const auto& code) { return !code->get_description().empty(); });
  return found != unit.codes.end() ? **found : *unit.codes.front();
}

Description combine_descriptions(const std::vector<ImagePointer>& units) {
  std::vector<const CodeState*> codes;
  std::vector<const CodeState*> linked_codes;
  std::vector<const CodeState*> linked_parents;
  for (const ImagePointer& unit : units) {
    const CodeState* code = codes.emplace_back(&find_representative_code(*unit));
    if (may_be_link_input(*code)) continue;
    linked_codes.push_back(code);
    if (code->get_description().dynamic_parallelism) linked_parents.push_back(code);
  }
  Description result;
  for (std::size_t index = 0; index < units.size(); ++index) {
    const CodeState* code = codes[index];
    const auto contains_code = [&](const CodeState* linked) { return was_linked_into(*code, *linked); };
    if (may_be_link_input(*code) &&
        std::ranges::any_of(has_relocatable_cubin(*units[index]) ? linked_codes : linked_parents, contains_code)) {
      continue;
    }
    std::ranges::copy(code->get_description().kernels, std::back_inserter(result.kernels));
    std::ranges::copy(code->get_description().globals, std::back_inserter(result.globals));
    std::ranges::copy(code->get_description().references, std::back_inserter(result.references));
  }
  return result;
}

}  // namespace

const Description& describe_image(const ImageState& image) {
  if (image.units.empty()) return find_representative_code(image).get_description();
  return image.combined_description.get([&] { return combine_descriptions(image.units); });
}

}  // namespace cumod::detail
