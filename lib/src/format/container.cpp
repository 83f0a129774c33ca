#include "format/container.hpp"

#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Returns the offset of the first match that `search` finds in a chunk. The chunk size doubles, so that a nearby match
/// costs one small read. Chunks overlap by `overlap_bytes`.
template <class Search>
std::optional<std::size_t> search_chunks(const Container& content, std::size_t overlap_bytes, Search search) {
  constexpr std::size_t min_chunk_bytes = 256;
  constexpr std::size_t max_chunk_bytes = 64 << 10;
  std::size_t chunk_bytes = min_chunk_bytes;
  for (std::size_t offset = 0; offset < content.size();) {
    const Bytes chunk = content.remove_prefix(offset).read_prefix(chunk_bytes + overlap_bytes);
    if (const std::size_t index = search(as_text(chunk.get_view())); index != std::string_view::npos)
      return offset + index;
    offset += chunk_bytes;
    chunk_bytes = std::min(2 * chunk_bytes, max_chunk_bytes);
  }
  return std::nullopt;
}

}  // namespace

Container::Container(File file)
    : file_(std::make_shared<const OpenFile>(OpenFile{std::move(file)})),
      size_(static_cast<std::size_t>(file_->stamp.size)) {}

Container Container::slice(std::uint64_t offset, std::uint64_t size, std::string_view subject) const {
  check_range(offset, size, size_, subject);
  Container result = *this;
  result.offset_ += offset;
  result.size_ = size;
  return result;
}

Bytes Container::read() const {
  if (!file_) return bytes_.slice(bytes_.get_view().subspan(offset_, size_));
  Bytes bytes = file_->file.read(size_, offset_);
  if (bytes.size() != size_ || !FileStamp(file_->file.get_status()).has_same_content(file_->stamp))
    throw_invalid_image("was modified after it was opened. Open the file again.");
  return bytes;
}

std::optional<std::size_t> Container::find(std::string_view pattern) const {
  return search_chunks(*this, pattern.size(), [&](std::string_view chunk) {
    const auto* match = static_cast<const char*>(::memmem(chunk.data(), chunk.size(), pattern.data(), pattern.size()));
    return match != nullptr ? static_cast<std::size_t>(match - chunk.data()) : std::string_view::npos;
  });
}

std::optional<std::size_t> Container::find_first_not_of(std::string_view characters) const {
  return search_chunks(*this, 0, [&](std::string_view chunk) { return chunk.find_first_not_of(characters); });
}

}  // namespace cumod::detail
