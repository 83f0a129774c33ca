#include "registry/plugin_snapshot.hpp"

#include <algorithm>

#include "compile/headers.hpp"
#include "image/image_reader.hpp"
#include "image/triton_reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Returns whether `path` is the cubin or the PTX beside Triton's metadata among `files`.
bool belongs_to_triton_metadata(std::filesystem::path path, const Paths& files) {
  return (path.extension() == ".cubin" || path.extension() == ".ptx") &&
         std::ranges::count(files, path.replace_extension(".json")) != 0;
}

bool is_triton_cache_entry(const CodeState& code) {
  return code.get_triton() != nullptr && !code.get_triton()->is_exported;
}

/// The directories of Triton's cache have no order of precedence, and their variants cannot be told apart.
void check_single_triton_cache_entry(const ImageState& plugin, int sm) {
  std::vector<std::string> names;
  for (const CodePointer& code : list_usable_codes(plugin, sm, CodePreference::cubin)) {
    if (is_triton_cache_entry(*code)) names.push_back(code->get_name());
  }
  if (names.size() == 1) return;
  throw_error(
      ErrorCode::ambiguous_name,
      "{} are variants of one Triton kernel. Add only one of their directories, or write them into one file with "
      "cumod_export.py.",
      join_list(names));
}

}  // namespace

PluginSnapshot::PluginSnapshot(const Paths& files, const SourceOptions& source) {
  for (const std::filesystem::path& path : files) {
    may_be_stale_ |= stamps_.emplace_back(path, FileStamp::from_path(path)).second.is_recent();
    try {
      convert_bad_alloc(escape_string(path.native()), [&] {
        const Bytes bytes = read_image_file(path);  // A full copy, because the file may change.
        content_hashes_.insert(std::hash<std::string_view>()(as_text(bytes.get_view())));
        if (!belongs_to_triton_metadata(path, files))
          images_.push_back(read_image(path.native(), Origin::file, Container(bytes), source));
      });
    } catch (const Error& error) {
      may_be_stale_ |= error.code() == ErrorCode::io || error.code() == ErrorCode::out_of_memory;
      if (!error_) error_ = error;
    }
  }
  header_digest_ = hash_headers(&headers_);
}

std::string PluginSnapshot::hash_headers(Paths* header_paths) const {
  std::string digest;
  for (const ImagePointer& image : images_) {
    const CodeState& code = *image->codes.front();
    if (code.get_kind() != CodeKind::source) continue;
    try {
      const Headers headers = find_headers(code);
      digest += headers.digest;
      if (header_paths != nullptr)
        header_paths->insert(header_paths->end(), headers.files.begin(), headers.files.end());
    } catch (const Error& error) {
      digest += error.what();
    }
  }
  for (const auto& [path, stamp] : stamps_) {
    if (path.extension() != ".json") continue;
    const std::filesystem::path signature_path = find_triton_signature_file(path);
    try {
      digest += std::to_string(std::hash<std::string_view>()(as_text(read_image_file(signature_path).get_view())));
      if (header_paths != nullptr) header_paths->push_back(signature_path);
    } catch (const Error& error) {
      digest += error.what();
    }
  }
  return digest;
}

Paths PluginSnapshot::list_dependencies() const {
  Paths paths = headers_;
  for (const auto& [path, stamp] : stamps_) paths.push_back(path);
  return paths;
}

std::size_t PluginSnapshot::get_file_bytes() const {
  std::size_t total_bytes = 0;
  for (const auto& [path, stamp] : stamps_) total_bytes += static_cast<std::size_t>(stamp.size);
  return total_bytes;
}

bool PluginSnapshot::is_up_to_date(const Paths& files) const {
  const auto is_unchanged = [&](const std::filesystem::path& path) {
    return std::ranges::count(stamps_, std::pair(path, FileStamp::from_path(path))) != 0;
  };
  // A snapshot with a read error is outdated if the file count changed: the invalid file may have been removed.
  if (error_ && files.size() != stamps_.size()) return false;
  return std::ranges::all_of(files, is_unchanged) && hash_headers(nullptr) == header_digest_;
}

const ImageState& PluginSnapshot::select_image(int sm, std::string_view device_name) const {
  if (error_) throw Error(*error_);
  if (images_.size() == 1) return *images_.front();
  std::vector<std::string> names;
  std::vector<CodePointer> codes;
  for (const ImagePointer& image : images_) {
    names.push_back(image->name);
    std::ranges::copy(image->codes, std::back_inserter(codes));
  }
  const ImageState combined("The plugin in " + join_list(names), Origin::file, std::move(codes));
  const CodePointer code = select_code(combined, sm, device_name);
  if (is_triton_cache_entry(*code)) check_single_triton_cache_entry(combined, sm);
  return **std::ranges::find_if(images_,
                                [&](const ImagePointer& image) { return std::ranges::count(image->codes, code) != 0; });
}

std::vector<CodePointer> PluginSnapshot::describe_units(std::optional<Target> target) const {
  std::optional<Target> newest_target;
  for (const ImagePointer& image : images_) {
    for (const CodePointer& code : image->codes) {
      const std::optional<Target> code_target = code->get_target();
      if (code_target && (!newest_target || code_target->sm > newest_target->sm)) newest_target = code_target;
    }
  }
  const CompileRequest request = make_offline_request(target.value_or(newest_target.value_or(default_source_target)));
  const ImageState& image = select_image(request.target.sm, request.device_name);
  return compile_image(image, request, CompilePolicy::undescribed_units).list_codes();
}

}  // namespace cumod::detail
