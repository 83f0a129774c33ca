#include "format/type_section.hpp"

#include <charconv>
#include <map>

#include "format/host_binary.hpp"
#include "format/reader.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::string_view type_section_begin = "// cumod types ";
constexpr std::string_view type_section_end = "// end of cumod types";

/// In the order of `TypeKind`.
constexpr std::array<std::string_view, 8> type_keywords{"opaque",   "number", "enum",   "pointer",
                                                        "function", "array",  "struct", "union"};

bool has_element(TypeKind kind) { return kind == TypeKind::pointer || kind == TypeKind::array; }

class TypeSectionParser {
 public:
  explicit TypeSectionParser(std::string_view text) : text_(text) {}

  std::optional<TypeTable> parse() && {
    read_line();
    line_.remove_prefix(std::min(line_.size(), type_section_begin.size()));
    if (read_number() > type_section_version) return std::nullopt;
    const std::size_t type_count = read_number();
    if (type_count > text_.size()) throw_invalid_line();
    while (types_.size() < type_count) types_.push_back(&table_.add_type({}));
    for (read_line(); line_ != type_section_end; read_line()) {
      if (read_word() != "//") throw_invalid_line();
      read_record(read_word());
    }
    if (defined_count_ != types_.size()) throw_invalid_line();
    table_.validate();
    return std::move(table_);
  }

 private:
  [[noreturn]] void throw_invalid_line() const {
    throw_invalid_image("is corrupt: line {} of its type section is invalid. Build it again.", line_number_);
  }

  void read_line() {
    ++line_number_;
    if (text_.empty()) throw_invalid_line();
    line_ = text_.substr(0, text_.find('\n'));
    text_.remove_prefix(std::min(line_.size() + 1, text_.size()));
    line_ = line_.substr(0, line_.find_last_not_of(" \r") + 1);
  }

  std::string_view read_word() {
    const std::string_view word = line_.substr(0, line_.find(' '));
    line_.remove_prefix(std::min(word.size() + 1, line_.size()));
    return word;
  }

  template <class Integer>
  Integer parse_number(std::string_view word, int base) const {
    Integer value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value, base);
    if (error != std::errc() || end != word.data() + word.size()) throw_invalid_line();
    return value;
  }

  template <class Integer = std::size_t>
  Integer read_number() {
    return parse_number<Integer>(read_word(), 10);
  }

  const TypeInfo* read_type_index() {
    const std::size_t index = read_number();
    if (index >= types_.size()) throw_invalid_line();
    return types_[index];
  }

  /// Decodes the rest of the line.
  std::string read_name() const {
    std::string name;
    name.reserve(line_.size());
    for (std::size_t index = 0; index < line_.size(); index += line_[index] == '%' ? 3U : 1U) {
      name += line_[index] == '%' ? static_cast<char>(parse_number<unsigned char>(line_.substr(index + 1, 2), 16))
                                  : line_[index];
    }
    return name;
  }

  void read_record(std::string_view keyword) {
    if (keyword == "field" && variables_ != nullptr) {
      const TypeInfo* type = read_type_index();
      const bool is_const = read_number() != 0;
      const std::size_t offset_bytes = read_number();
      const auto bit_offset = read_number<std::uint32_t>();
      const auto bit_count = read_number<std::uint32_t>();
      table_.add_variable(*variables_, {read_name(), type, is_const, offset_bytes, bit_offset, bit_count});
    } else if (keyword == "kernel") {
      variables_ = &table_.kernels[read_name()];
    } else if (keyword == "global") {
      const TypeInfo* type = read_type_index();
      const bool is_const = read_number() != 0;
      table_.globals[read_name()] = {"", type, is_const};
    } else {
      const auto* found = std::ranges::find(type_keywords, keyword);
      if (found == type_keywords.end() || defined_count_ == types_.size()) throw_invalid_line();
      TypeInfo& type = *types_[defined_count_++];
      type.kind = static_cast<TypeKind>(found - type_keywords.begin());
      type.size_bytes = read_number();
      if (has_element(type.kind)) type.element = read_type_index();
      type.name = read_name();
      variables_ = &type.fields;
    }
  }

  std::string_view text_;
  std::string_view line_;  ///< The unread part of the current line.
  std::size_t line_number_ = 0;
  TypeTable table_;
  std::vector<TypeInfo*> types_;
  std::size_t defined_count_ = 0;
  std::vector<VariableInfo>* variables_ = nullptr;  ///< Of the last type or kernel.
};

class TypeSectionWriter {
 public:
  std::string write(const TypeTable& table) && {
    for (const auto& [symbol, parameters] : std::map(table.kernels.begin(), table.kernels.end())) {
      write_line("kernel", symbol);
      write_variables(parameters);
    }
    for (const auto& [symbol, global] : std::map(table.globals.begin(), table.globals.end()))
      write_line(fmt::format("global {} {:d}", get_index(*global.type), global.is_const), symbol);
    for (std::size_t index = 0; index < types_.size(); ++index) {  // NOLINT(modernize-loop-convert): types_ grows.
      const TypeInfo& type = *types_[index];
      std::string record = fmt::format("{} {}", type_keywords[static_cast<std::size_t>(type.kind)], type.size_bytes);
      if (has_element(type.kind)) record += fmt::format(" {}", get_index(*type.element));
      write_line(record, type.name);
      write_variables(type.fields);
    }
    return fmt::format("{}{} {}\n{}{}\n", type_section_begin, type_section_version, types_.size(), text_,
                       type_section_end);
  }

 private:
  std::size_t get_index(const TypeInfo& type) {
    const auto [entry, is_new] = indices_.try_emplace(&type, types_.size());
    if (is_new) types_.push_back(&type);
    return entry->second;
  }

  void write_line(std::string_view record, std::string_view name) {
    text_ += fmt::format("// {}{}", record, name.empty() ? "" : " ");
    for (const char character : name) {
      const bool is_literal = character >= ' ' && character <= '~' && character != '%' && character != '/';
      text_ += is_literal ? std::string(1, character) : fmt::format("%{:02X}", static_cast<unsigned char>(character));
    }
    text_ += '\n';
  }

  void write_variables(const std::vector<VariableInfo>& variables) {
    for (const auto& [name, type, is_const, offset_bytes, bit_offset, bit_count] : variables)
      write_line(fmt::format("field {} {:d} {} {} {}", get_index(*type), is_const, offset_bytes, bit_offset, bit_count),
                 name);
  }

  std::string text_;
  std::vector<const TypeInfo*> types_;
  std::unordered_map<const TypeInfo*, std::size_t> indices_;
};

}  // namespace

ByteSpan find_type_section(ByteSpan file) {
  // The section starts in the comment lines at the end, even if it is truncated.
  std::string_view text = as_text(file);
  while (true) {
    text = text.substr(0, text.find_last_not_of({" \r\n\0", 4}) + 1);
    const std::size_t line_offset = text.rfind('\n') + 1;
    const std::string_view line = text.substr(line_offset);
    if (line.starts_with(type_section_begin)) return file.subspan(line_offset);
    if (!line.starts_with('/')) return {};
    text = text.substr(0, line_offset);
  }
}

std::optional<TypeTable> parse_type_section(ByteSpan section) {
  const std::string_view text = as_text(section);
  return TypeSectionParser(text.substr(0, text.find('\0'))).parse();
}

Bytes append_type_section(ByteSpan file, const TypeTable& table) {
  std::string content(as_text(file));
  std::string section = TypeSectionWriter().write(table);
  if (content.starts_with(fatbin_magic)) {
    const std::vector<FatbinUnit> units = extract_units(Container(Bytes(nullptr, file)));
    section = make_type_fatbin(std::move(section), units.size(), units.at(0).entries.at(0).target.sm);
    const std::string_view old_section = as_text(units.back().type_section.get_view());
    if (!old_section.empty() && content.ends_with(old_section))
      content.resize(content.size() - old_section.size() - type_fatbin_header_bytes);
  } else {
    content.resize(content.size() - find_type_section(file).size());
    if (!content.ends_with('\n')) content += '\n';
  }
  return Bytes::copy_from(as_bytes(content + section));
}

}  // namespace cumod::detail
