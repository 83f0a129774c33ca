#include "registry/directory_index.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "format/file_magic.hpp"
#include "format/parser_limits.hpp"
#include "format/target.hpp"
#include "format/text_encoding.hpp"
#include "image/image_reader.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace cumod::detail {

namespace {

namespace fs = std::filesystem;

constexpr std::array known_extensions{".cubin", ".fatbin", ".ptx", ".ltoir", ".cu"};
constexpr std::array temporary_extensions{".tmp",  ".temp", ".bak",  ".old",     ".new",
                                          ".orig", ".swp",  ".part", ".partial", ".crdownload"};

/// Returns the index of the extension of `file` in `extensions`, or `extensions.size()`.
template <class List>
std::size_t find_extension_index(const List& extensions, const fs::path& file) {
  return static_cast<std::size_t>(std::ranges::find(extensions, to_lower_case(file.extension().native())) -
                                  extensions.begin());
}

bool has_known_extension(const fs::path& file) {
  return find_extension_index(known_extensions, file) < known_extensions.size();
}
bool is_temporary(const fs::path& file) {
  return find_extension_index(temporary_extensions, file) < temporary_extensions.size();
}

/// Returns "sepia" for sepia.cubin and sepia.sm_90.cubin. Returns an empty string for a hidden or temporary file, or a
/// copy like sepia.cubin.1.
std::string get_plugin_name(const fs::path& file) {
  const std::string& name = file.native();
  const fs::path stem = file.stem();
  if (name.starts_with('.') || name.starts_with('#') || name.ends_with('~') || name.ends_with("___") ||
      is_temporary(file) || is_temporary(stem) || (has_known_extension(stem) && !has_known_extension(file))) {
    return "";
  }
  const std::string suffix = stem.extension();
  const bool has_target_suffix = contains(suffix, "_") && parse_target(suffix.substr(1));
  return has_target_suffix ? stem.stem() : stem;
}

/// Returns false for source, which needs the extension .cu: headers and text files can contain `__global__` too.
bool contains_device_code(const fs::path& path) {
  try {
    const Bytes prefix = File::open(path, O_RDONLY).read(limits::identification_bytes);
    switch (identify_format(convert_to_utf8(prefix).get_view())) {
      case FileFormat::host_elf:
      case FileFormat::archive: return open_image(path, {}) != nullptr;
      case FileFormat::cubin:
      case FileFormat::fatbin:
      case FileFormat::ptx:
      case FileFormat::lto_ir:
      case FileFormat::triton: return true;
      case FileFormat::source:
      case FileFormat::unknown: break;
    }
    return false;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool DirectoryIndex::Entry::is_plugin() {
  if (file_type == FileType::plugin) return true;
  const std::scoped_lock lock(mutex);
  const FileStamp stamp = FileStamp::from_path(path);
  if (file_type == FileType::other && stamp == identified_stamp) return false;
  identified_stamp = stamp.is_recent() ? FileStamp() : stamp;
  file_type = contains_device_code(path) ? FileType::plugin : FileType::other;
  return file_type == FileType::plugin;
}

void DirectoryIndex::append_directory(Listing& listing, const fs::path& directory, std::error_code& error) {
  std::vector<std::pair<std::string, std::shared_ptr<Entry>>> found;
  for (fs::directory_iterator item(directory, error); item != fs::directory_iterator(); item.increment(error)) {
    const fs::path file = item->path().filename();
    std::string name = get_plugin_name(file);
    if (std::error_code ignored_error; name.empty() || !item->is_regular_file(ignored_error)) continue;
    found.emplace_back(std::move(name),
                       std::make_shared<Entry>(item->path(), has_known_extension(file) ? Entry::FileType::plugin
                                                                                       : Entry::FileType::unread));
  }
  std::ranges::sort(found, [](const auto& left, const auto& right) {
    if (left.first != right.first) return left.first < right.first;
    const auto get_precedence = [](const fs::path& path) {
      return std::pair(find_extension_index(known_extensions, path), path);
    };
    return get_precedence(left.second->path) < get_precedence(right.second->path);
  });
  for (auto& [name, entry] : found) listing[std::move(name)].push_back(std::move(entry));
}

void DirectoryIndex::add(const fs::path& directory) {
  std::error_code error;
  const fs::path absolute = fs::absolute(directory, error);
  const std::scoped_lock update_lock(update_mutex_);
  if (std::ranges::count(get_directories(), absolute) != 0) return;
  const std::shared_ptr<const Listing> previous = get_listing();
  auto extended = std::make_shared<Listing>(*previous);
  if (!error) append_directory(*extended, absolute, error);
  if (error)
    throw_error(ErrorCode::io, "Cannot list the plugin directory {}: {}.", escape_string(directory.native()),
                error.message());
  const std::scoped_lock lock(mutex_);
  directories_.push_back(absolute);
  listing_ = std::move(extended);
}

/// A plugin file keeps its type while it is being rewritten, so that a file of lower precedence does not replace it.
void DirectoryIndex::inherit_file_types(const Entries& old_entries, Entries& entries, const Filter& is_incomplete) {
  Entries inherited;
  for (const auto& entry : entries) {
    const auto old_entry = std::ranges::find(old_entries, entry->path, &Entry::path);
    const bool is_new = old_entry == old_entries.end();
    if (is_new && is_incomplete && is_incomplete(entry->path)) continue;
    Entry& added = *inherited.emplace_back(is_new ? entry : *old_entry);
    if (is_new || added.file_type == Entry::FileType::other) added.is_plugin();
  }
  entries = std::move(inherited);
}

bool DirectoryIndex::update_listing(const Filter& is_incomplete) {
  const std::scoped_lock update_lock(update_mutex_);
  const std::shared_ptr<const Listing> previous = get_listing();
  auto new_listing = std::make_shared<Listing>();
  for (const fs::path& directory : get_directories()) {
    std::error_code ignored_error;
    append_directory(*new_listing, directory, ignored_error);
  }
  for (const auto& [plugin, entries] : *previous) new_listing->try_emplace(plugin);

  const auto has_plugin_file = [](const Entries& entries) {
    return std::ranges::any_of(entries, [](const auto& entry) { return entry->file_type == Entry::FileType::plugin; });
  };
  const Entries no_entries;
  std::vector<std::pair<std::string, bool>> transitions;
  for (auto& [plugin, entries] : *new_listing) {
    const auto found = previous->find(plugin);
    const Entries& old_entries = found != previous->end() ? found->second : no_entries;
    const bool existed = has_plugin_file(old_entries);
    inherit_file_types(old_entries, entries, is_incomplete);
    if (has_plugin_file(entries) != existed) transitions.emplace_back(plugin, !existed);
  }
  std::erase_if(*new_listing, [](const auto& plugin) { return plugin.second.empty(); });

  const std::scoped_lock lock(mutex_);
  for (const auto& [plugin, exists] : transitions) {
    if ((exists ? removed_ : added_).erase(plugin) == 0) (exists ? added_ : removed_).insert(plugin);
  }
  listing_ = std::move(new_listing);
  return !added_.empty() || !removed_.empty();
}

std::shared_ptr<const DirectoryIndex::Listing> DirectoryIndex::get_listing() const {
  const std::scoped_lock lock(mutex_);
  return listing_;
}

void DirectoryIndex::take_changes(Changes& changes) {
  const std::scoped_lock lock(mutex_);
  changes.added.assign(added_.begin(), added_.end());
  changes.removed.assign(removed_.begin(), removed_.end());
  added_.clear();
  removed_.clear();
}

Paths DirectoryIndex::get_directories() const {
  const std::scoped_lock lock(mutex_);
  return directories_;
}

std::vector<std::string> DirectoryIndex::get_names() {
  const std::shared_ptr<const Listing> listing = get_listing();
  std::vector<std::string> result;
  for (const auto& [plugin, entries] : *listing) {
    if (std::ranges::any_of(entries, &Entry::is_plugin)) result.push_back(plugin);
  }
  return result;
}

Paths DirectoryIndex::get_files(const std::string& plugin) {
  Entries entries;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = listing_->find(plugin); found != listing_->end()) entries = found->second;
  }
  Paths result;
  for (const auto& entry : entries) {
    if (entry->is_plugin()) result.push_back(entry->path);
  }
  return result;
}

}  // namespace cumod::detail
