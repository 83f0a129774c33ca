#include <cumod/compile.hpp>

#include "api/access.hpp"
#include "compile/backends/nvrtc.hpp"
#include "compile/type_embedding.hpp"
#include "format/file_magic.hpp"
#include "format/ptx.hpp"
#include "format/text_encoding.hpp"
#include "image/image_reader.hpp"

namespace cumod {
namespace {

/// Returns the code objects of `references`, with source compiled for the last architecture of `module`.
std::vector<detail::CodePointer> compile_references(const detail::ImageState& module,
                                                    const std::vector<Image>& references) {
  const detail::CompileRequest request = detail::make_offline_request(module.codes.back()->get_target().value());
  std::vector<detail::CodePointer> codes;
  for (const Image& reference : references) {
    for (const detail::CodePointer& code : detail::Access::get_state(reference).codes)
      codes.push_back(code->get_kind() == CodeKind::source ? compile_to_ptx(*code, request, false) : code);
  }
  return codes;
}

}  // namespace

void add_types(const std::filesystem::path& input, const std::vector<Image>& references,
               const std::filesystem::path& output) {
  using detail::FileFormat;
  detail::Bytes content = detail::read_image_file(input);
  const detail::ImagePointer module = read_image(input.native(), detail::Origin::file, detail::Container(content), {});
  const FileFormat format = detail::identify_format(content.get_view());
  if (format != FileFormat::cubin && format != FileFormat::fatbin) {
    if (is_container_format(format) || module->codes.front()->get_kind() != CodeKind::ptx)
      detail::throw_error(ErrorCode::invalid_argument, "Cannot add types to {}: it is not a cubin, a fatbin or PTX.",
                          module->name);
    content = convert_to_utf8(content);
    content = content.slice(detail::trim_trailing_nuls(content.get_view()));
  }
  content = append_types(content.get_view(), module->codes, compile_references(*module, references));
  std::error_code error;
  const std::filesystem::perms permissions = std::filesystem::status(input, error).permissions();
  const std::filesystem::path target = std::filesystem::canonical(output, error);  // A symbolic link stays one.
  detail::replace_file(error ? output : target, content.get_view(), permissions);
}

}  // namespace cumod
