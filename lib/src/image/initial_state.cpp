#include "image/initial_state.hpp"

#include <map>

#include "format/elf.hpp"
#include "format/ptx_lexer.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

/// Linked relocatable code lists indirect callers after this marker in its call graph.
constexpr std::int32_t indirect_callers_marker = -3;

/// Whole-program cubins have no such list, but call through a register with an instruction that has no other use. Its
/// encoding is known for this range of architectures; code for any other is assumed to have indirect calls.
constexpr int min_known_sm = 75;
constexpr int max_known_sm = 121;
constexpr std::size_t instruction_bytes = 16;
constexpr std::uint16_t opcode_mask = 0xFFF;
constexpr std::uint16_t call_relative_register = 0x344;

bool has_indirect_call(const ElfSection& section) {
  const Reader reader(section.bytes);
  if (section.name == ".nv.callgraph") {
    using Pair = std::array<std::int32_t, 2>;
    std::int32_t marker = 0;
    for (std::size_t offset = 0; offset + sizeof(Pair) <= reader.size(); offset += sizeof(Pair)) {
      const auto [symbol, value] = reader.get<Pair>(offset, "the call graph");
      if (symbol == 0) marker = value;
      if (symbol != 0 && marker == indirect_callers_marker) return true;
    }
  } else if (section.name.starts_with(".text.")) {
    for (std::size_t offset = 0; offset + instruction_bytes <= reader.size(); offset += instruction_bytes) {
      if ((reader.get<std::uint16_t>(offset, "an instruction") & opcode_mask) == call_relative_register) return true;
    }
  }
  return false;
}

std::size_t hash_initial_value(std::string_view value) {
  return value.empty() ? 0 : std::hash<std::string_view>()(value);
}

InitialState read_cubin_initial_state(const CodeState& code) {
  const Elf elf(code.get_bytes().get_view());
  const std::vector<ElfSymbol> symbols = elf.read_symbols();
  std::map<std::pair<const ElfSection*, std::uint64_t>, const ElfSymbol*> pointers;
  for (const ElfRelocation& relocation : elf.read_relocations(symbols))
    pointers[{relocation.section, relocation.offset}] = relocation.symbol;

  const int sm = code.get_description().target.sm;
  InitialState state{
      {}, sm < min_known_sm || sm > max_known_sm || std::ranges::any_of(elf.get_sections(), has_indirect_call)};
  for (const ElfSymbol& symbol : symbols) {
    if (symbol.section == nullptr || symbol.get_type() != STT_OBJECT) continue;
    const std::uint64_t start = symbol.entry.st_value;
    const std::string_view content = as_text(symbol.section->bytes);
    const std::string_view value = content.substr(std::min<std::size_t>(start, content.size()), symbol.entry.st_size);
    InitialValue initial{hash_initial_value(value.substr(0, value.find_last_not_of('\0') + 1)), false, as_bytes(value)};
    for (auto pointer = pointers.lower_bound({symbol.section, start});
         pointer != pointers.end() && pointer->first < std::pair(symbol.section, start + symbol.entry.st_size);
         ++pointer) {
      const std::size_t symbol_hash = hash_initial_value(demangle(pointer->second->name).name);
      initial.hash = initial.hash * 31 + symbol_hash;
      initial.pointers.emplace_back(pointer->first.second - start, symbol_hash);
      initial.points_to_code |= pointer->second->get_type() == STT_FUNC;
    }
    state.values[std::string(symbol.name)] = std::move(initial);
  }
  return state;
}

InitialState read_ptx_initial_state(const CodeState& code) {
  InitialState state;
  for (const auto& [symbol, hash] : code.get_description().initializers) state.values[symbol].hash = hash;
  PtxLexer lexer(as_text(code.get_bytes().get_view()));
  for (auto token = lexer.next(); !token.empty(); token = lexer.next()) {
    state.has_indirect_calls |= token == ".callprototype" || token == ".calltargets";
  }
  return state;
}

}  // namespace

std::optional<std::vector<std::byte>> InitialValue::make_comparable_bytes(std::size_t size_bytes) const {
  if (!bytes && hash != 0) return std::nullopt;
  std::vector<std::byte> result(size_bytes);
  if (bytes) std::ranges::copy(bytes->first(std::min(bytes->size(), size_bytes)), result.begin());
  for (const auto& [offset, symbol_hash] : pointers) {
    for (std::size_t index = 0; index < sizeof symbol_hash && offset + index < size_bytes; ++index)
      result[offset + index] ^= static_cast<std::byte>(symbol_hash >> (8 * index));
  }
  return result;
}

InitialState read_initial_state(const CodeState& code) {
  return code.get_kind() == CodeKind::cubin ? read_cubin_initial_state(code) : read_ptx_initial_state(code);
}

}  // namespace cumod::detail
