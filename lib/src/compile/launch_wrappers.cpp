#include "compile/launch_wrappers.hpp"

#include <spdlog/fmt/ranges.h>

#include <cctype>

#include "format/call_graph.hpp"
#include "format/cubin.hpp"
#include "format/target.hpp"
#include "image/image_reader.hpp"
#include "image/select.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

// The prefixes have equal lengths, so renaming moves no offset in a cubin.
constexpr std::string_view public_prefix = "__cudaCDP2";
constexpr std::string_view wrapper_prefix = "__cumod_W_";
constexpr std::string_view runtime_prefix = "__cumod_R_";

constexpr std::string_view placeholder_symbol = "__cumod_placeholder";

/// Gives the runtime's functions that `wrappers` replaces the names under which the wrappers call them.
std::string rename_wrapped_functions(const CodeState& runtime, const CodeState& wrappers) {
  std::string content(as_text(runtime.get_bytes().get_view()));
  const NameIndex& functions = wrappers.get_name_index(SymbolKind::function);
  for (auto start = content.find(public_prefix); start != std::string::npos;
       start = content.find(public_prefix, start + 1)) {
    std::string wrapper(wrapper_prefix);
    for (auto index = start + public_prefix.size();
         std::isalnum(static_cast<unsigned char>(content[index])) != 0 || content[index] == '_'; ++index) {
      wrapper += content[index];
    }
    if (functions.has_symbol(wrapper)) content.replace(start, runtime_prefix.size(), runtime_prefix);
  }
  return content;
}

/// Static and LTO kernels have no name that PTX could import, so all entries start as the address of a placeholder.
std::string make_child_table_ptx(std::size_t entry_count) {
  return fmt::format(
      ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry {}() {{ ret; }}\n"
      ".visible .global .align 8 .u64 {}[{}] = {{{}}};\n",
      placeholder_symbol, child_table_symbol, entry_count,
      fmt::join(std::vector(entry_count, placeholder_symbol), ","));
}

}  // namespace

CodePointer find_runtime_code(const Bytes& runtime_archive, Target target) {
  return find_best_code(*read_image(device_runtime_name, Origin::memory, Container(runtime_archive), {}), target.sm);
}

std::vector<LinkInput> make_wrapped_runtime(const CodeState& wrappers, const Bytes& runtime_archive, Target target,
                                            std::size_t max_child_count) {
  const CodePointer runtime = find_runtime_code(runtime_archive, target);
  if (!runtime) {
    // A link without the wrappers would fail too, so `mentions_wrapped_runtime` must not match this message.
    throw_error(ErrorCode::link_failed,
                "The toolkit's device runtime (libcudadevrt) has no code for {0}, so neither cumod nor nvcc can link "
                "dynamic parallelism for {0} with this toolkit. Set CUMOD_TOOLKIT to a toolkit for the GPU's platform.",
                format_target(target));
  }
  return {make_link_input(wrappers.get_kind(), wrappers.get_name(),
                          replace_all(as_text(wrappers.get_bytes().get_view()), wrapper_prefix, public_prefix)),
          make_link_input(runtime->get_kind(), device_runtime_name, rename_wrapped_functions(*runtime, wrappers)),
          make_link_input(CodeKind::ptx, child_table_symbol,
                          make_child_table_ptx(std::max<std::size_t>(max_child_count, 1)))};
}

Bytes bind_child_table(const Bytes& cubin) {
  const Elf elf(cubin.get_view());
  const Description description = parse_cubin(cubin.get_view());
  const std::vector<std::size_t> children = read_launch_graph(elf, description).child_indices;
  const std::vector<ElfSymbol> symbols = elf.read_symbols();
  std::unordered_map<std::string_view, std::size_t> symbol_indices;
  for (std::size_t index = 0; index < symbols.size(); ++index) symbol_indices.emplace(symbols[index].name, index);
  const auto table = symbol_indices.find(child_table_symbol);
  if (table == symbol_indices.end()) return cubin;

  return Bytes::allocate_filled(cubin.size(), [&](std::span<std::byte> output) {
    std::ranges::copy(cubin.get_view(), output.begin());
    for (const ElfSection& section : elf.get_sections()) {
      // From sm_100, .nv.merc.rela.nv.global.init repeats these relocations with the same symbol indices.
      const bool has_addends = section.name.ends_with(".rela.nv.global.init");
      if (!has_addends && !section.name.ends_with(".rel.nv.global.init")) continue;
      const std::size_t stride = has_addends ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
      for (std::size_t offset = 0; offset < section.bytes.size(); offset += stride) {
        auto relocation = Reader(section.bytes).get<Elf64_Rel>(offset, "a relocation");
        const std::size_t entry = (relocation.r_offset - symbols[table->second].entry.st_value) / sizeof(std::uint64_t);
        if (ELF64_R_SYM(relocation.r_info) != symbol_indices[placeholder_symbol] || entry >= children.size()) continue;
        relocation.r_info =
            ELF64_R_INFO(symbol_indices[description.kernels[children[entry]].symbol], ELF64_R_TYPE(relocation.r_info));
        std::memcpy(&output[section.header.sh_offset + offset], &relocation, sizeof relocation);
      }
    }
  });
}

bool mentions_wrapped_runtime(std::string_view log, const CodeState& wrappers) {
  const std::array<std::string_view, 4> names{wrappers.get_name(), device_runtime_name, public_prefix, "__cumod_"};
  return std::ranges::any_of(names, [&](std::string_view name) { return contains(log, name); });
}

}  // namespace cumod::detail
