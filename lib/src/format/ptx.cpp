#include "format/ptx.hpp"

#include <cctype>
#include <charconv>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "format/parser_limits.hpp"
#include "format/ptx_lexer.hpp"
#include "format/ptx_shared_memory.hpp"
#include "format/reader.hpp"
#include "format/target.hpp"
#include "format/toolkit_constants.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr std::uint64_t max_variable_bytes = std::uint64_t{1} << 48U;

/// Returns the offset of the first parameter in the constant bank. Alignment is relative to the start of the bank.
std::uint64_t get_parameter_base(int sm) {
  if (sm >= 100) return 0x380;
  return sm >= 90 ? 0x210 : 0x160;
}

/// Returns the size of a type such as ".u32" or ".f16x2", or 0 if `token` is not a type.
std::uint64_t get_type_bytes(std::string_view token) {
  if (token.size() < 3 || std::string_view("busf").find(token[1]) == std::string_view::npos) return 0;
  const bool is_packed_pair = token.ends_with("x2");
  token.remove_prefix(token.starts_with(".bf") ? 3 : 2);
  const std::uint64_t bits = parse_ptx_integer(token.substr(0, token.find('x'))).value_or(0);
  return bits <= 128 ? bits / (is_packed_pair ? 4 : 8) : 0;
}

bool is_linkage(std::string_view token) {
  return token == ".extern" || token == ".visible" || token == ".weak" || token == ".common";
}

/// Returns whether `token` starts a module-scope statement, and so cannot be part of a function header.
bool starts_statement(std::string_view token) {
  constexpr std::array<std::string_view, 10> directives{".entry", ".func", ".global", ".const",   ".shared",
                                                        ".local", ".tex",  ".file",   ".section", ".alias"};
  return is_linkage(token) || std::ranges::find(directives, token) != directives.end();
}

/// Returns the text from the start of `first` to the end of `last`, which are tokens of one text.
std::string_view join_tokens(std::string_view first, std::string_view last) {
  return {first.data(), last.data() + last.size()};
}

struct Variable {
  std::string_view name;
  std::uint64_t size = 0;
  std::uint64_t alignment = 1;
  bool managed = false;
  bool is_unsized = false;
  std::size_t initializer_hash = 0;
  std::string_view opaque_type{};  ///< ".texref", ".surfref", ".samplerref" or empty.
  bool is_array = false;
  std::string_view scalar_type{};             ///< Such as ".f32". Empty for a vector.
  std::optional<std::uint64_t> name_count{};  ///< The N of a parameterized name, `name<N>`.
};

/// A module-scope declaration of `name<N>`, which stands for the variables `name0` to `name(N-1)`.
struct ParameterizedDeclaration {
  Variable variable;
  std::string_view space;
  std::string_view linkage;
};

class PtxParser {
 public:
  explicit PtxParser(std::string_view text) : text_(text), lexer_(text) {}

  Description parse() && {
    for (auto token = lexer_.next(); !token.empty(); token = lexer_.next()) {
      if (is_linkage(token)) {
        linkage_ = token;
        if (lexer_.peek().empty()) expect_token();
      } else {
        read_statement(token);
        linkage_ = {};
      }
      check_limit(defined_.size() + declared_.size() + parameterized_.size(), limits::symbols, "symbols or more");
    }
    if (result_.target.sm == 0) throw_invalid_image("is truncated or corrupt: the PTX has no .target directive.");
    add_parameterized_variables();
    add_imports();
    set_kernel_usage();
    result_.relocatable = !result_.imports.empty();
    result_.scalar_types = std::move(scalar_types_);
    return std::move(result_);
  }

 private:
  /// ptxas creates only those variables of a parameterized declaration that the module refers to.
  void add_parameterized_variables() {
    if (parameterized_.empty()) return;
    PtxLexer lexer(text_);
    for (auto token = lexer.next(); !token.empty(); token = lexer.next()) {
      const std::size_t prefix_size = token.find_last_not_of("0123456789") + 1;
      const auto found = parameterized_.find(token.substr(0, prefix_size));
      if (found == parameterized_.end() || defined_.contains(token)) continue;
      auto [variable, space, linkage] = found->second;
      std::uint64_t index = 0;
      if (std::from_chars(token.data() + prefix_size, token.data() + token.size(), index).ec != std::errc() ||
          index >= variable.name_count)
        continue;
      check_limit(token.size(), limits::name_bytes, "bytes in one name");
      check_limit(defined_.size(), limits::symbols, "symbols or more");
      variable.name = token;
      linkage_ = linkage;
      if (linkage == ".extern" && space != ".shared" && variable.opaque_type.empty()) {
        defined_.insert(token);
        result_.add_import(token);
      } else {
        add_variable(variable, space);
      }
    }
  }

  /// Records the symbols that are declared and referenced but not defined. ptxas ignores an unreferenced declaration.
  void add_imports() {
    std::erase_if(declared_, [&](std::string_view name) { return defined_.contains(name); });
    std::unordered_set<std::string_view> unreferenced(declared_.begin(), declared_.end());
    auto next_declaration = declared_.begin();
    PtxLexer lexer(text_);
    for (auto token = lexer.next(); !token.empty() && !unreferenced.empty(); token = lexer.next()) {
      if (next_declaration != declared_.end() && token.data() == next_declaration->data()) {
        ++next_declaration;
      } else {
        unreferenced.erase(token);
      }
    }
    for (const std::string_view name : declared_) {
      if (!unreferenced.contains(name) && defined_.insert(name).second) result_.add_import(name);
    }
  }

  void set_kernel_usage() {
    std::vector<PtxKernelUsage> usages = compute_kernel_usage(shared_);
    for (KernelInfo& kernel : result_.kernels) {
      PtxKernelUsage& usage = usages[function_indices_.at(kernel.symbol)];
      kernel.static_shared_bytes = usage.static_shared_bytes;
      kernel.references = std::move(usage.references);
    }
  }

  [[noreturn]] void throw_unexpected_token(std::string_view token, std::string_view expected) const {
    constexpr std::size_t max_token_length = 40;
    throw_invalid_image("is not valid PTX: line {} has \"{}\" where {} is expected.", lexer_.get_line_number(),
                        escape_string(token.substr(0, max_token_length)), expected);
  }

  std::string_view expect_token() {
    const std::string_view token = lexer_.next();
    if (token.empty()) {
      throw_invalid_image(
          "is truncated: the PTX ends in the middle of a statement, on line {}. Copy or build it again.",
          lexer_.get_line_number());
    }
    return token;
  }

  std::string_view expect_name() {
    const std::string_view name = expect_token();
    check_limit(name.size(), limits::name_bytes, "bytes in one name");
    return name;
  }

  std::uint64_t expect_number() {
    const std::string_view token = expect_token();
    const auto value = parse_ptx_integer(token);
    if (!value || *value > max_variable_bytes) throw_unexpected_token(token, "a size");
    return *value;
  }

  void skip_past(std::string_view end) {
    while (expect_token() != end) continue;
  }

  void read_statement(std::string_view token) {
    if (token == ".entry" || token == ".func") {
      read_function(token == ".entry");
    } else if (token == ".global" || token == ".const" || token == ".shared") {
      for (const Variable& variable : read_variables()) {
        if (variable.name_count) {
          parameterized_.insert({variable.name, {variable, token, linkage_}});
        } else {
          add_variable(variable, token);
        }
      }
    } else if (token == ".target") {
      read_target();
    } else if (token == ".version") {
      result_.ptx_version = escape_string(expect_name());
    } else if (token == ".address_size") {
      if (const std::uint64_t bits = expect_number(); bits != 32 && bits != 64)
        throw_unexpected_token(std::to_string(bits), "32 or 64");
    } else if (token == ".file") {
      skip_file_operands();
    } else if (token == ".loc" || token == "#" || token == "@") {
      lexer_.skip_line();
    } else if (token == ".section") {
      result_.has_dwarf |= lexer_.peek() == ".debug_info";
      skip_past("}");
    } else if (token.starts_with('.')) {
      skip_past(";");
    } else if (token != ";") {
      throw_unexpected_token(token, "a directive");
    }
  }

  /// Skips an index, a path with an optional directory, and an optional timestamp and size.
  void skip_file_operands() {
    expect_token();
    expect_token();
    if (lexer_.peek().starts_with('"')) expect_token();
    while (lexer_.accept(",")) expect_token();
  }

  void read_target() {
    do {
      if (const std::string_view token = expect_token(); token.starts_with("sm_") || token.starts_with("compute_")) {
        const auto target = parse_target(token);
        if (!target) throw_unexpected_token(token, "a target");
        result_.target = *target;
      }
    } while (lexer_.accept(","));
  }

  /// Reads the tokens between a state space and a name. The size is that of one element.
  Variable read_type() {
    Variable type;
    std::uint64_t lanes = 1;
    bool describes_pointee = false;
    while (lexer_.peek().starts_with('.')) {
      const std::string_view token = expect_token();
      if (token == ".texref" || token == ".surfref" || token == ".samplerref") type.opaque_type = token;
      if (token == ".ptr") describes_pointee = true;
      if (token == ".align") {
        const std::uint64_t alignment = expect_number();
        if (!describes_pointee) type.alignment = std::max(type.alignment, alignment);
      } else if (token == ".attribute") {
        for (auto attribute = expect_token(); attribute != ")"; attribute = expect_token())
          type.managed |= attribute == ".managed";
        lexer_.accept(")");
      } else if (token == ".v2" || token == ".v4" || token == ".v8") {
        lanes = static_cast<std::uint64_t>(token[2] - '0');
      } else {
        if (get_type_bytes(token) != 0) type.scalar_type = token;
        type.size = std::max(type.size, get_type_bytes(token));
      }
    }
    if (lanes != 1) type.scalar_type = {};
    type.size *= lanes;
    type.alignment = std::max(type.alignment, type.size);
    return type;
  }

  Variable read_declarator(Variable variable) {
    variable.name = expect_name();
    if (lexer_.accept("<")) {
      variable.name_count = expect_number();
      skip_past(">");
    }
    while (lexer_.accept("[")) {
      variable.is_array = true;
      if (lexer_.accept("]")) {
        variable.is_unsized = true;
        continue;
      }
      const std::uint64_t extent = expect_number();
      if (extent != 0 && variable.size > max_variable_bytes / extent)
        throw_unexpected_token(variable.name, "a smaller array");
      variable.size *= extent;
      skip_past("]");
    }
    const std::uint64_t element_count = lexer_.accept("=") ? read_initializer(variable) : 0;
    if (variable.is_unsized) variable.size *= element_count;
    return variable;
  }

  /// Returns the number of elements in the outermost braces of the initializer.
  std::uint64_t read_initializer(Variable& variable) {
    std::uint64_t element_count = 1;
    const std::string_view first_token = lexer_.peek();
    for (int depth = 0; depth > 0 || (lexer_.peek() != "," && lexer_.peek() != ";");) {
      const std::string_view token = expect_token();
      variable.initializer_hash = variable.initializer_hash * 31 + std::hash<std::string_view>()(token);
      if (token == "{" || token == "(") ++depth;
      if (token == "}" || token == ")") --depth;
      if (token == "," && depth == 1) ++element_count;
    }
    shared_.initializers.push_back(join_tokens(first_token, lexer_.peek()));
    return element_count;
  }

  std::vector<Variable> read_variables() {
    const Variable type = read_type();
    std::vector<Variable> variables;
    do {
      variables.push_back(read_declarator(type));
      check_limit(variables.size(), limits::symbols, "symbols or more");
    } while (lexer_.accept(","));
    skip_past(";");
    return variables;
  }

  /// Returns false if `name` is already defined.
  bool define(std::string_view name) {
    if (!defined_.insert(name).second) return false;
    if (linkage_ == ".visible") result_.exports.emplace_back(name);
    return true;
  }

  PtxSharedDeclarations::Variable describe_shared_variable(const Variable& variable) const {
    return {variable.name, variable.size, variable.alignment, !linkage_.empty()};
  }

  /// The driver can bind neither a sampler nor an array of references. A reference is never an import or an export.
  void add_reference(const Variable& variable) {
    if (!defined_.insert(variable.name).second || variable.opaque_type == ".samplerref" || variable.is_array) return;
    const bool is_texture = variable.opaque_type == ".texref";
    result_.references.push_back(
        {std::string(variable.name), is_texture ? ReferenceKind::texture : ReferenceKind::surface});
    shared_.module_variables.push_back({.name = variable.name, .is_reference = true});
  }

  void add_variable(const Variable& variable, std::string_view space) {
    const bool is_external = linkage_ == ".extern";
    if (!variable.opaque_type.empty()) {
      add_reference(variable);
    } else if (space == ".shared") {
      result_.shared_variables.emplace_back(variable.name);
      defined_.insert(variable.name);
      if (variable.is_unsized) {
        shared_.dynamic_alignment = std::max(shared_.dynamic_alignment, variable.alignment);
      } else {
        shared_.module_variables.push_back(describe_shared_variable(variable));
      }
    } else if (is_external) {
      declared_.push_back(variable.name);
    } else if (define(variable.name)) {
      result_.initializers.emplace(variable.name, variable.initializer_hash);
      if (is_internal_symbol(variable.name) || is_toolkit_constant(variable.name)) return;
      const Space device_space = variable.managed ? Space::managed : Space::device;
      result_.globals.push_back(
          {std::string(variable.name), space == ".const" ? Space::constant : device_space, variable.size});
      if (const TypeInfo* type = get_scalar_type(variable); type->kind == TypeKind::number)
        scalar_types_->globals[std::string(variable.name)].type = type;
    }
  }

  void read_function(bool is_kernel) {
    read_type();
    if (lexer_.accept("(")) skip_past(")");  // The return value.
    const std::string_view name = expect_name();
    KernelInfo info;
    if (lexer_.accept("(")) is_kernel ? read_parameters(name, info) : skip_past(")");
    const std::size_t index = function_indices_.try_emplace(name, shared_.functions.size()).first->second;
    if (index == shared_.functions.size()) shared_.functions.push_back({name, is_kernel, {}, {}});
    std::string_view token;
    while (token != "{") {
      // The semicolon after a prototype is optional.
      const std::string_view next_token = lexer_.peek();
      if (next_token == ";" || starts_statement(next_token) ||
          (next_token.empty() && !is_kernel && linkage_ == ".extern"))
        return declared_.push_back(name);
      token = expect_token();
      read_directive(token, info);
    }

    read_body(token, shared_.functions[index]);
    info.symbol = name;
    if (!define(name)) return;
    is_kernel ? result_.kernels.push_back(std::move(info)) : result_.functions.push_back(std::move(info.symbol));
  }

  /// Returns an opaque type for untyped bits, and for an array, which compilers also declare for a struct.
  const TypeInfo* get_scalar_type(const Variable& variable) {
    const std::string_view token = variable.is_array ? "" : variable.scalar_type;
    const auto [entry, is_new] = types_by_token_.try_emplace(token);
    if (!is_new) return entry->second;
    std::string_view name = token == ".f32" ? "float" : token == ".f64" ? "double" : "";
    if (token.starts_with(".u") || token.starts_with(".s")) name = ptx_integer_name;
    return entry->second = &scalar_types_->add_type(
               name.empty() ? TypeInfo() : TypeInfo{TypeKind::number, std::string(name), variable.size});
  }

  void read_parameters(std::string_view symbol, KernelInfo& kernel) {
    if (lexer_.accept(")")) return;
    std::vector<VariableInfo> types;
    const std::uint64_t base = get_parameter_base(result_.target.sm);
    std::uint64_t end = 0;
    do {
      const Variable parameter = read_declarator(read_type());
      if (!parameter.opaque_type.empty()) throw_reference_parameter();
      const std::uint64_t offset = round_up(base + end, parameter.alignment) - base;
      end = offset + parameter.size;
      check_limit(std::max<std::uint64_t>(end, kernel.parameters.size()), limits::parameter_bytes,
                  "bytes of parameters in one kernel");
      kernel.parameters.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(parameter.size)});
      if (!is_mangled(symbol)) types.push_back({"", get_scalar_type(parameter)});
    } while (lexer_.accept(","));
    if (!types.empty()) scalar_types_->kernels[std::string(symbol)] = std::move(types);
    if (const std::string_view end_token = expect_token(); end_token != ")") throw_unexpected_token(end_token, "\")\"");
  }

  std::array<std::uint32_t, 3> read_extent() {
    std::array<std::uint32_t, 3> extent{1, 1, 1};
    for (std::uint32_t& size : extent) {
      size = static_cast<std::uint32_t>(expect_number());
      if (!lexer_.accept(",")) break;
    }
    return extent;
  }

  void read_directive(std::string_view token, KernelInfo& kernel) {
    if (token == ".maxntid" || token == ".reqntid" || token == ".reqnctapercluster") {
      const auto [x, y, z] = read_extent();
      if (token == ".maxntid") kernel.max_threads = x * y * z;
      if (token == ".reqntid") kernel.required_block = {x, y, z};
      if (token == ".reqnctapercluster") kernel.required_cluster = {x, y, z};
    }
    if (token == ".maxclusterrank") kernel.max_cluster_blocks = read_extent()[0];
    if (token == ".explicitcluster") kernel.needs_cluster = true;
    if (token == ".blocksareclusters") kernel.grid_counts_clusters = true;
    if (token == ".pragma") skip_past(";");
  }

  void read_body(std::string_view opening_brace, PtxSharedDeclarations::Function& function) {
    function.variables.clear();
    std::string_view token = opening_brace;
    for (std::size_t depth = 1; depth > 0;) {
      const std::string_view skipped = lexer_.skip_instructions();
      const std::size_t last_index = skipped.find_last_not_of(" \t\r\n");
      const std::string_view preceding =
          last_index != std::string_view::npos ? skipped.substr(0, last_index + 1) : token;
      token = expect_token();
      if (token == "{") ++depth;
      if (token == "}") --depth;
      // After an opcode or a modifier, as in "ld .shared", the state space is part of the instruction.
      if (token != ".shared" ||
          (std::isalpha(static_cast<unsigned char>(preceding.back())) != 0 && !is_linkage(preceding)))
        continue;
      for (const Variable& variable : read_variables()) {
        result_.shared_variables.emplace_back(variable.name);
        function.variables.push_back(describe_shared_variable(variable));
      }
      check_limit(result_.shared_variables.size(), limits::symbols, "symbols or more");
      token = ";";
    }
    function.body = join_tokens(opening_brace, token);
  }

  std::string_view text_;
  PtxLexer lexer_;
  std::string_view linkage_;  ///< The linkage directive of the current statement.
  Description result_;
  std::unordered_set<std::string_view> defined_;
  std::vector<std::string_view> declared_;  ///< The name token of each declaration, in order.
  std::unordered_map<std::string_view, ParameterizedDeclaration> parameterized_;  ///< By prefix.
  PtxSharedDeclarations shared_;
  std::shared_ptr<TypeTable> scalar_types_ = std::make_shared<TypeTable>();
  std::unordered_map<std::string_view, const TypeInfo*> types_by_token_;
  std::unordered_map<std::string_view, std::size_t> function_indices_;  ///< Into `shared_.functions`.
};

}  // namespace

ByteSpan trim_trailing_nuls(ByteSpan bytes) { return bytes.first(as_text(bytes).find_last_not_of('\0') + 1); }

Bytes sanitize_ptx_comments(const Bytes& ptx) {
  const auto is_non_ascii = [](std::byte character) { return character >= std::byte{0x80}; };
  if (!is_non_ascii(std::accumulate(ptx.get_view().begin(), ptx.get_view().end(), std::byte{}, std::bit_or())))
    return ptx;
  const std::string_view text = as_text(ptx.get_view());
  return Bytes::allocate_filled(text.size(), [&](std::span<std::byte> copy) {
    std::ranges::replace_copy_if(ptx.get_view(), copy.begin(), is_non_ascii, std::byte{'?'});
    PtxLexer lexer(text);
    for (std::string_view token = lexer.next(); !token.empty(); token = lexer.next()) {
      if (token.front() != '"') std::ranges::copy(as_bytes(token), copy.begin() + (token.data() - text.data()));
    }
  });
}

bool has_ptx_header(ByteSpan bytes) { return PtxLexer(as_text(trim_trailing_nuls(bytes))).next() == ".version"; }

Description parse_ptx(ByteSpan bytes) {
  const std::string_view text = as_text(bytes);
  // Compilers stop at a NUL, and would silently drop the rest.
  if (const auto nul = text.find('\0'); nul != std::string_view::npos) {
    throw_invalid_image("is corrupt: the PTX has a NUL byte at offset {}.", nul);
  }
  return PtxParser(text).parse();
}

}  // namespace cumod::detail
