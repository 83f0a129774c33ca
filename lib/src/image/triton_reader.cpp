#include "image/triton_reader.hpp"

#include "format/reader.hpp"
#include "format/triton_json.hpp"
#include "format/triton_signature.hpp"
#include "image/image_reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Completes `variant`, whose metadata is at `path`, from the other files of its cache entry.
void read_cache_entry(std::filesystem::path path, TritonVariant& variant) {
  const std::string subject = fmt::format("{} needs its .cubin and its .source or .ttgir file in the same directory. ",
                                          escape_string(path.native()));
  const std::filesystem::path signature_path = find_triton_signature_file(path);
  Bytes signature_text;
  try {
    variant.cubin = read_image_file(path.replace_extension(".cubin"));
    signature_text = read_image_file(signature_path);
  } catch (const Error& error) {
    rethrow_with_prefix(subject, error);
  }
  variant.kernel.arguments = call_with_image_name(
      signature_path.native(), [&] { return parse_triton_signature(as_text(signature_text.get_view())); });
}

}  // namespace

std::filesystem::path find_triton_signature_file(std::filesystem::path metadata_path) {
  // Triton 3.3 writes no .source. In the .ttgir of a GPU without tensor maps, descriptors are already expanded.
  std::error_code ignored_error;
  if (!std::filesystem::exists(metadata_path.replace_extension(".source"), ignored_error))
    metadata_path.replace_extension(".ttgir");
  return metadata_path;
}

ImagePointer read_triton_image(std::string_view name, Origin origin, ByteSpan bytes) {
  std::vector<TritonVariant> variants = call_with_image_name(name, [&] { return parse_triton_json(bytes); });
  auto image = std::make_shared<ImageState>(escape_string(name), origin, std::vector<CodePointer>());
  if (!variants.front().kernel.is_exported) {
    if (origin != Origin::file) {
      throw_invalid_image(
          "{} is the metadata of a Triton kernel, which contains no code. Load it by its path in Triton's cache, or "
          "export the kernel with cumod_export.py.",
          image->name);
    }
    read_cache_entry(name, variants.front());
  }
  for (auto& [kernel, cubin] : variants) {
    std::string unit_name =
        variants.size() > 1 ? fmt::format("{} (variant {})", image->name, image->codes.size()) : image->name;
    image->codes.push_back(CodeState::from_triton(std::move(unit_name), std::move(cubin), std::move(kernel)));
    if (variants.size() > 1) image->units.push_back(make_image(image->codes.back(), origin));
  }
  return image;
}

}  // namespace cumod::detail
