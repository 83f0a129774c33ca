#include "image/code.hpp"

#include "format/cubin.hpp"
#include "format/ptx.hpp"
#include "format/target.hpp"
#include "format/type_section.hpp"
#include "support/text.hpp"

namespace cumod::detail {

CodePointer CodeState::from_bytes(std::string name, CodeKind kind, Bytes bytes, Aliases aliases) {
  auto code = std::make_shared<CodeState>(std::move(name), kind, StandaloneCode{std::move(bytes), std::move(aliases)});
  if (kind != CodeKind::lto_ir) code->target_ = code->get_description().target;
  return code;
}

CodePointer CodeState::from_compiler_output(std::string name, Bytes cubin, std::span<const CodeState* const> inputs) {
  StandaloneCode storage{std::move(cubin), {}};
  TypeSources type_sources;
  for (const CodeState* input : inputs) {
    std::ranges::copy(input->get_description().aliases, std::back_inserter(storage.aliases));
    std::ranges::copy(input->get_type_sources(), std::back_inserter(type_sources));
  }
  auto code = std::make_shared<CodeState>(std::move(name), CodeKind::cubin, std::move(storage));
  code->target_ = code->get_description().target;
  code->inherited_type_sources_ = std::move(type_sources);
  return code;
}

CodePointer CodeState::from_triton(std::string name, Bytes cubin, TritonKernel kernel) {
  auto code = std::make_shared<CodeState>(std::move(name), CodeKind::cubin, StandaloneCode{std::move(cubin), {}});
  code->target_ = code->get_description().target;
  try {
    validate_triton_kernel(kernel, code->get_description());
  } catch (const Error& error) {
    rethrow_with_prefix(code->name_ + " ", error);
  }
  code->triton_ = std::make_unique<const TritonKernel>(std::move(kernel));
  return code;
}

CodePointer CodeState::from_source(std::string name, Source source) {
  source.text = source.text.slice(trim_trailing_nuls(source.text.get_view()));
  if (contains(as_text(source.text.get_view()), {"\0", 1}))
    throw_invalid_image("{} is corrupt: the source has a NUL byte.", name);
  return std::make_shared<CodeState>(std::move(name), CodeKind::source, std::move(source));
}

CodePointer CodeState::from_fatbin_entry(std::string name, FatbinEntry entry, bool discard_bytes,
                                         TypeSources type_sources) {
  const CodeKind kind = entry.kind;
  const Target target = entry.target;
  auto code = std::make_shared<CodeState>(std::move(name), kind, std::move(entry));
  code->target_ = target;
  code->discard_bytes_ = discard_bytes;
  code->inherited_type_sources_ = std::move(type_sources);
  return code;
}

Bytes CodeState::read_bytes() const {
  if (const auto* entry = std::get_if<FatbinEntry>(&storage_)) return decompress_entry(*entry);
  if (const auto* code = std::get_if<StandaloneCode>(&storage_)) return code->bytes;
  return get_source().text;
}

CodeState::Content CodeState::read_content() const {
  const auto* entry = std::get_if<FatbinEntry>(&storage_);
  try {
    Content content{read_bytes(), {}};
    switch (kind_) {
      case CodeKind::cubin: content.description = parse_cubin(content.bytes.get_view()); break;
      case CodeKind::ptx:
        content.bytes = sanitize_ptx_comments(content.bytes.slice(trim_trailing_nuls(content.bytes.get_view())));
        content.description = parse_ptx(content.bytes.get_view());
        break;
      case CodeKind::lto_ir: content.description.relocatable = true; break;
      case CodeKind::source: break;
    }
    if (const auto* code = std::get_if<StandaloneCode>(&storage_)) content.description.aliases = code->aliases;
    return content;
  } catch (const Error& error) {
    rethrow_with_prefix(
        entry != nullptr ? fmt::format("The {} code in {} ", format_target(entry->target), name_) : name_ + " ", error);
  }
}

const Description& CodeState::get_description() const {
  return discard_bytes_ ? description_.get([&] { return read_content().description; }) : get_content().description;
}

TypeSources CodeState::list_type_sources() const {
  const Description& description = get_description();
  TypeSources sources;
  if (std::holds_alternative<StandaloneCode>(storage_)) {
    if (const ByteSpan section = find_type_section(get_bytes().get_view()); !section.empty())
      sources.push_back(make_type_section_source(get_bytes().slice(section), name_));
  }
  if (description.has_dwarf) sources.push_back(make_dwarf_type_source(get_bytes(), kind_, description, name_));
  if (description.scalar_types)
    sources.push_back(
        std::make_shared<TypeSource>(TypeDetail::scalars, [table = description.scalar_types] { return table; }));
  sources.insert(sources.end(), inherited_type_sources_.begin(), inherited_type_sources_.end());
  return sources;
}

const TypeSources& CodeState::get_type_sources() const {
  return type_sources_.get([&] { return list_type_sources(); });
}

const CodeState::LazyNameIndex& CodeState::get_name_index_slot(SymbolKind kind) const {
  switch (kind) {
    case SymbolKind::kernel: return kernel_names_;
    case SymbolKind::global: return global_names_;
    case SymbolKind::reference: return reference_names_;
    case SymbolKind::function: return function_names_;
    case SymbolKind::shared_variable: break;
  }
  return shared_variable_names_;
}

const NameIndex& CodeState::get_name_index(SymbolKind kind) const {
  return *get_name_index_slot(kind).get([&] { return std::make_unique<NameIndex>(get_description(), kind); });
}

}  // namespace cumod::detail
