#include "format/ptx_sections.hpp"

#include <unordered_map>
#include <vector>

#include "format/parser_limits.hpp"
#include "format/ptx_lexer.hpp"
#include "format/reader.hpp"

namespace cumod::detail {
namespace {

class SectionAssembler {
 public:
  explicit SectionAssembler(std::string_view ptx) : lexer_(ptx) {}

  PtxSections assemble() && {
    for (auto token = lexer_.next(); !token.empty(); token = lexer_.next()) {
      if (token != ".section") continue;
      const std::string_view name = lexer_.next();
      if (lexer_.accept("{")) read_section(sections_[name]);
    }
    for (const auto& [content, offset, size_bytes, label, sign] : references_) {
      const auto found = labels_.find(label);
      if (found != labels_.end()) add_to_value(*content, offset, size_bytes, sign * found->second);
    }
    return std::move(sections_);
  }

 private:
  struct LabelReference {
    std::string* content;
    std::size_t offset;
    std::size_t size_bytes;
    std::string_view label;
    std::uint64_t sign;
  };

  static void add_to_value(std::string& content, std::size_t offset, std::size_t size_bytes, std::uint64_t addend) {
    std::uint64_t value = 0;
    std::memcpy(&value, &content[offset], size_bytes);
    value += addend;
    std::memcpy(&content[offset], &value, size_bytes);
  }

  void read_section(std::string& content) {
    for (auto token = lexer_.next(); token != "}"; token = lexer_.next()) {
      const std::size_t size_bytes = token == ".b8"    ? 1
                                     : token == ".b16" ? 2
                                     : token == ".b32" ? 4
                                     : token == ".b64" ? 8
                                                       : 0;
      if (size_bytes != 0) {
        do {
          read_value(content, size_bytes);
        } while (lexer_.accept(","));
      } else if (lexer_.accept(":")) {
        labels_[token] = content.size();
        check_limit(labels_.size(), limits::symbols, "labels or more");
      } else {
        throw_invalid_image("is not valid PTX: line {} is neither data nor a label.", lexer_.get_line_number());
      }
    }
  }

  /// Reads a sum of integers and labels.
  void read_value(std::string& content, std::size_t size_bytes) {
    const std::size_t offset = content.size();
    content.append(size_bytes, '\0');
    std::uint64_t sign = lexer_.accept("-") ? UINT64_MAX : 1;
    while (sign != 0) {
      const std::string_view term = lexer_.next();
      if (const auto number = parse_ptx_integer(term)) {
        add_to_value(content, offset, size_bytes, sign * *number);
      } else {
        references_.push_back({&content, offset, size_bytes, term, sign});
        check_limit(references_.size(), limits::symbols, "references to labels or more");
      }
      const std::string_view next = lexer_.peek();
      sign = next == "+" ? 1 : next == "-" ? UINT64_MAX : 0;
      if (sign != 0) lexer_.next();
    }
  }

  PtxLexer lexer_;
  PtxSections sections_;
  std::unordered_map<std::string_view, std::uint64_t> labels_;
  std::vector<LabelReference> references_;
};

}  // namespace

PtxSections assemble_ptx_sections(std::string_view ptx) { return SectionAssembler(ptx).assemble(); }

}  // namespace cumod::detail
