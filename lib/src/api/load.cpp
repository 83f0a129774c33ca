#include <cumod/load.hpp>

#include "api/access.hpp"
#include "compile/options.hpp"
#include "image/image_reader.hpp"
#include "registry/directory_index.hpp"
#include "support/text.hpp"

namespace cumod {
namespace {

std::string format_input_label(SourceOptions source_options, const CompileOptions& compile_options) {
  for (const detail::BackendOption& option : detail::get_backend_options(compile_options))
    source_options.options.push_back(option.flag);
  return detail::format_variant_label(source_options);
}

}  // namespace

Image Input::image() const {
  const auto* path = std::get_if<std::filesystem::path>(&source_);
  Image image = path != nullptr ? Image::open(*path, source_options_) : std::get<Image>(source_);
  if (format_input_label(source_options_, compile_options_).empty()) return image;
  const detail::ImageState& original = detail::Access::get_state(image);
  auto renamed = std::make_shared<detail::ImageState>(name(), original.origin, original.codes);
  renamed->units = original.units;
  return detail::Access::wrap<Image>(detail::ImagePointer(std::move(renamed)));
}

std::string Input::name() const {
  const auto* path = std::get_if<std::filesystem::path>(&source_);
  return (path != nullptr ? detail::escape_string(path->native()) : std::get<Image>(source_).name()) +
         format_input_label(source_options_, compile_options_);
}

std::vector<std::filesystem::path> find_module_files(const std::filesystem::path& directory) {
  detail::DirectoryIndex index;
  index.add(directory);
  std::vector<std::filesystem::path> files;
  for (const std::string& plugin : index.get_names()) {
    for (const std::filesystem::path& file : index.get_files(plugin)) files.push_back(directory / file.filename());
  }
  return files;
}

}  // namespace cumod
