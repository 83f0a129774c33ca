#include "image/image_reader.hpp"

#include <fcntl.h>
#include <spdlog/fmt/ranges.h>

#include "format/file_magic.hpp"
#include "format/host_binary.hpp"
#include "format/parser_limits.hpp"
#include "format/text_encoding.hpp"
#include "image/triton_reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// A host file above this size stays on disk, and only the requested code is read.
constexpr std::size_t max_copied_host_bytes = 16 << 20;

void check_image_size(std::string_view name, FileFormat format, std::size_t size_bytes) {
  const std::size_t max_bytes = is_container_format(format) ? limits::file_bytes : limits::code_bytes;
  call_with_image_name(name, [&] { check_limit(size_bytes, max_bytes, "bytes"); });
}

[[noreturn]] void throw_unsupported_format(std::string_view name, ByteSpan bytes) {
  throw_invalid_image("{} is {}.", escape_string(name), describe_unsupported_format(bytes));
}

Container open_content(const std::filesystem::path& path, bool may_stay_on_disk) {
  File file = File::open(path, O_RDONLY);
  const std::size_t size_bytes = file.size();
  if (size_bytes > max_copied_host_bytes) {
    const Bytes prefix = file.read(limits::identification_bytes);
    const FileFormat format = identify_format(prefix.get_view());
    check_image_size(path.native(), format, size_bytes);
    if (may_stay_on_disk && (format == FileFormat::host_elf || format == FileFormat::archive))
      return Container(std::move(file));
    // Text, even UTF-16, has no consecutive NUL bytes, so a large binary file is rejected without being read.
    if (format == FileFormat::unknown && contains(as_text(prefix.get_view()), {"\0\0", 2}))
      throw_unsupported_format(path.native(), prefix.get_view());
  }
  return Container(file.read(size_bytes));
}

/// Each code object inherits the unit's type section, and each cubin the scalar types of the unit's first PTX.
std::vector<CodePointer> create_codes(const FatbinUnit& unit, const std::string& name, bool discard_bytes) {
  TypeSources sources;
  if (unit.type_section.size() != 0) sources.push_back(make_type_section_source(unit.type_section, name));
  TypeSources cubin_sources = sources;
  if (const auto ptx = std::ranges::find(unit.entries, CodeKind::ptx, &FatbinEntry::kind); ptx != unit.entries.end()) {
    cubin_sources.push_back(make_optional_type_source(TypeDetail::scalars, [name, entry = *ptx] {
      return CodeState::from_fatbin_entry(name, entry, true, {})->get_description().scalar_types;
    }));
  }
  std::vector<CodePointer> codes;
  codes.reserve(unit.entries.size());
  for (const FatbinEntry& entry : unit.entries)
    codes.push_back(CodeState::from_fatbin_entry(name, entry, discard_bytes,
                                                 entry.kind == CodeKind::cubin ? cubin_sources : sources));
  return codes;
}

ImagePointer read_container(std::string_view name, Origin origin, const Container& content,
                            std::string_view empty_description) {
  const std::vector<FatbinUnit> units = call_with_image_name(name, [&] { return extract_units(content); });
  auto image = std::make_shared<ImageState>(escape_string(name), origin, std::vector<CodePointer>());
  if (units.empty()) throw_invalid_image("{} is {}.", image->name, empty_description);
  const bool has_several_units = units.size() > 1;
  for (const FatbinUnit& unit : units) {
    const std::string member = unit.member.empty() ? "" : ", " + escape_string(unit.member);
    const std::string unit_name =
        has_several_units ? fmt::format("{} (unit {}{})", image->name, image->units.size(), member) : image->name;
    std::vector<CodePointer> codes = create_codes(unit, unit_name, has_several_units);
    image->codes.insert(image->codes.end(), codes.begin(), codes.end());
    if (has_several_units) image->units.push_back(std::make_shared<ImageState>(unit_name, origin, std::move(codes)));
  }
  return image;
}

void check_memory_headers(std::string_view name, const SourceOptions& options) {
  for (const auto& [header_name, text] : options.headers) {
    if (header_name.empty())
      throw_invalid_image("SourceOptions::headers of {} has an empty name.", escape_string(name));
    if (contains(header_name, {"\0", 1}) || contains(text, {"\0", 1})) {
      throw_invalid_image("The header {} in SourceOptions::headers of {} has a NUL byte.", quote_string(header_name),
                          escape_string(name));
    }
  }
}

ImagePointer read_source(std::string_view name, Origin origin, const Bytes& text, const SourceOptions& options) {
  check_memory_headers(name, options);
  Source source{text, options, std::filesystem::path(name)};
  // Include options become include directories, so that the header scan covers them.
  std::erase_if(source.options.options, [&](const std::string& option) {
    const std::string_view flag = option.starts_with("-I") ? "-I" : "--include-path=";
    if (!option.starts_with(flag) || option == flag) return false;
    source.options.include_folders.emplace_back(option.substr(flag.size()));
    return true;
  });
  std::error_code ignored_error;
  if (origin == Origin::file) source.path = std::filesystem::absolute(source.path, ignored_error);
  for (auto& directory : source.options.include_folders)
    directory = std::filesystem::absolute(directory, ignored_error);
  const CodePointer code =
      CodeState::from_source(escape_string(name) + format_variant_label(options), std::move(source));
  return std::make_shared<ImageState>(escape_string(name), Origin::memory, std::vector{code});
}

}  // namespace

ImagePointer read_image(std::string_view name, Origin origin, const Container& content, const SourceOptions& options) {
  Bytes bytes = call_with_image_name(name, [&] { return content.read_prefix(identifying_prefix_bytes); });
  if (!is_container_format(identify_format(bytes.get_view())))
    bytes = call_with_image_name(name, [&] { return convert_to_utf8(content.read()); });
  const auto read_code = [&](CodeKind kind) {
    return make_image(CodeState::from_bytes(escape_string(name), kind, bytes), origin);
  };
  switch (identify_format(bytes.get_view())) {
    case FileFormat::cubin: return read_code(CodeKind::cubin);
    case FileFormat::ptx: return read_code(CodeKind::ptx);
    case FileFormat::lto_ir: return read_code(CodeKind::lto_ir);
    case FileFormat::source: return read_source(name, origin, bytes, options);
    case FileFormat::triton: return read_triton_image(name, origin, bytes.get_view());
    case FileFormat::fatbin: return read_container(name, origin, content, "a fatbin without any code");
    case FileFormat::host_elf:
    case FileFormat::archive:
      return read_container(name, origin, content, "a host object, library or program without any CUDA device code");
    case FileFormat::unknown: break;
  }
  // Source may consist of an #include only. The extension then distinguishes it from C.
  if (to_lower_case(name).ends_with(".cu") && contains(as_text(bytes.get_view()), "include"))
    return read_source(name, origin, bytes, options);
  throw_unsupported_format(name, bytes.get_view());
}

ImagePointer open_image(const std::filesystem::path& path, const SourceOptions& options) {
  return read_image(path.native(), Origin::file, open_content(path, true), options);
}

ImagePointer copy_image(std::string_view name, ByteSpan bytes) {
  check_image_size(name, identify_format(bytes.first(std::min(bytes.size(), identifying_prefix_bytes))), bytes.size());
  return read_image(name, Origin::memory, Container(Bytes::copy_from(bytes)), {});
}

ImagePointer copy_source_image(std::string_view name, std::string_view text, const SourceOptions& options) {
  check_image_size(name, FileFormat::source, text.size());
  const Bytes bytes = call_with_image_name(name, [&] { return convert_to_utf8(Bytes::copy_from(as_bytes(text))); });
  return read_source(name, Origin::memory, bytes, options);
}

std::string format_variant_label(const SourceOptions& options) {
  constexpr std::size_t max_label_bytes = 120;
  const auto format_hash = [](std::string_view text) {
    return fmt::format("#{:08x}", static_cast<std::uint32_t>(std::hash<std::string_view>()(text)));
  };
  std::vector<std::string> parts = options.options;
  parts.insert(parts.end(), options.instantiate.begin(), options.instantiate.end());
  for (const std::filesystem::path& directory : options.include_folders) parts.push_back("-I" + directory.native());
  for (const auto& [name, text] : options.headers) parts.push_back(name + format_hash(text));
  if (parts.empty()) return "";
  std::string label = fmt::to_string(fmt::join(parts, " "));
  if (label.size() > max_label_bytes)
    label = fmt::format("{}... {}", label.substr(0, max_label_bytes), format_hash(label));
  return fmt::format(" [{}]", escape_string(label));
}

Bytes read_image_file(const std::filesystem::path& path) { return open_content(path, false).read(); }

}  // namespace cumod::detail
