#include <cumod/compile.hpp>

#include "api/access.hpp"
#include "compile/cache.hpp"
#include "compile/pipeline.hpp"
#include "compile/settings.hpp"
#include "compile/type_embedding.hpp"

namespace cumod {

using detail::Access;

Image compile(const Image& image, Target target, const CompileOptions& options) {
  const detail::CompileRequest request = detail::make_offline_request(target, options);
  const detail::CompiledImage compiled =
      compile_image(Access::get_state(image), request, detail::CompilePolicy::single_unit);
  check_single_unit(*compiled.image, compiled.units.size(), request.device_name);
  return Access::wrap<Image>(make_image(embed_types(compiled.units.front().output)));
}

std::vector<Image> compile_units(const Image& image, Target target, const CompileOptions& options) {
  const detail::CompiledImage compiled = compile_image(
      Access::get_state(image), detail::make_offline_request(target, options), detail::CompilePolicy::all_units);
  std::vector<Image> cubins;
  cubins.reserve(compiled.units.size());
  for (const detail::CompiledUnit& unit : compiled.units)
    cubins.push_back(Access::wrap<Image>(make_image(embed_types(unit.output))));
  return cubins;
}

Image link(const std::vector<Image>& inputs, Target target, const CompileOptions& options) {
  std::vector<detail::ImagePointer> images;
  images.reserve(inputs.size());
  for (const Image& input : inputs) images.push_back(Access::get_state(input).shared_from_this());
  return Access::wrap<Image>(
      make_image(embed_types(link_images(images, detail::make_offline_request(target, options)))));
}

void set_compiler_settings(const CompilerSettings& settings) { detail::store_compiler_settings(settings); }

CacheInfo cache_info() { return detail::get_disk_cache_info(); }
void clear_cache() { detail::clear_disk_cache(); }

}  // namespace cumod
