#include "format/cubin.hpp"

#include <unordered_map>

#include "device/launch_wrappers.hpp"
#include "format/parser_limits.hpp"
#include "format/target.hpp"
#include "format/toolkit_constants.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

constexpr unsigned abi_7 = 7;
constexpr unsigned abi_8 = 8;
constexpr std::uint32_t abi_7_specific_flag = 0x800;
constexpr std::uint32_t abi_8_specific_flag = 0x8;
constexpr std::uint8_t compat_specific = 9;
constexpr unsigned extensible_program_type = 0xFF00;  // The `e_type` of `nvcc -ewp` output, which needs a link.

constexpr unsigned symbol_cuda_texture = 10;
constexpr unsigned symbol_cuda_sampler = 11;
constexpr unsigned symbol_cuda_surface = 12;
constexpr unsigned symbol_cuda_variable = 13;
constexpr unsigned other_managed = 0x04;
constexpr unsigned other_kernel = 0x10;
constexpr unsigned other_shared = 0x40;

// Linked code for sm_90 and later includes the shared memory that the system reserves.
constexpr int first_sm_with_reserved_shared = 90;
constexpr std::size_t reserved_shared_bytes = 1024;

enum Attribute : std::uint8_t {
  max_threads = 0x05,
  externals = 0x0F,
  required_block = 0x10,
  frame_size = 0x11,
  stack_size = 0x12,
  parameter = 0x17,
  registers = 0x2F,
  toolkit_version = 0x37,
  cluster_dimensions = 0x3D,
  explicit_cluster = 0x3E,
  max_cluster_blocks = 0x3F,
  large_parameter = 0x45,
  annotations = 0x55,
  grid_counts_clusters = 0x5B,
};

struct RecordHeader {
  std::uint8_t format;
  std::uint8_t id;
  std::uint16_t value;
};
constexpr std::uint8_t format_with_payload = 4;

struct ParameterRecord {
  std::uint32_t index;
  std::uint16_t ordinal;
  std::uint16_t offset;
  std::uint32_t size_and_flags;
};
constexpr unsigned parameter_size_shift = 18;
constexpr std::uint32_t large_parameter_size_mask = 0xFFFF;
constexpr std::uint16_t reference_parameter_offset = 0xFFFF;
constexpr std::uint32_t unbounded_stack_size = 0xFFFFFFFF;

/// From this toolkit version on, a kernel without annotations is known to have no spills.
constexpr std::uint32_t first_annotating_toolkit = 130;

constexpr std::string_view record_subject = "an attribute record";

template <class Visit>
void for_each_record(const ElfSection* section, Visit visit) {
  if (section == nullptr) return;
  const Reader reader(section->bytes);
  for (std::size_t offset = 0; offset < reader.size();) {
    const auto header = reader.get<RecordHeader>(offset, record_subject);
    const std::size_t payload_size = header.format == format_with_payload ? header.value : 0;
    visit(header, Reader(reader.slice(offset + sizeof header, payload_size, record_subject)));
    offset += sizeof header + payload_size;
  }
}

Dim3 read_extent(const Reader& payload) {
  const auto [x, y, z] = payload.get<std::array<std::uint32_t, 3>>(0, record_subject);
  return {x, y, z};
}

Target read_target(const Elf& elf) {
  const unsigned abi = elf.get_header().e_ident[EI_ABIVERSION];
  const std::uint32_t flags = elf.get_header().e_flags;
  if (abi != abi_7 && abi != abi_8) throw_invalid_image("is a cubin of ELF ABI {}, but cumod reads ABI 7 and 8.", abi);
  Target target{static_cast<int>((abi == abi_7 ? flags : flags >> 8U) & 0xFFU)};
  bool is_specific = (flags & (abi == abi_7 ? abi_7_specific_flag : abi_8_specific_flag)) != 0;
  for_each_record(elf.find_section(".nv.compat"), [&](const RecordHeader& header, const Reader&) {
    if (header.id == compat_specific && (header.value & 0xFFU) == 1) is_specific = true;
  });
  // Only the recorded command line distinguishes a family target from a plain target.
  const ElfSection* note = elf.find_section(".note.nv.tkinfo");
  if (is_specific) {
    target.variant = Target::Variant::specific;
  } else if (note != nullptr && contains(as_text(note->bytes), format_target(target) + "f ")) {
    target.variant = Target::Variant::family;
  }
  return target;
}

/// The part of a load or store instruction that is the same from sm_70 on.
struct MemoryInstruction {
  static constexpr std::uint64_t local_store = 0x387;
  static constexpr std::uint64_t local_load = 0x983;

  std::uint64_t low_word;
  std::uint64_t high_word;

  std::uint64_t get_opcode() const { return low_word & 0xFFFU; }
  std::size_t get_access_bytes() const {
    constexpr std::array<std::size_t, 8> sizes{1, 1, 2, 2, 4, 8, 16, 16};
    return sizes[high_word >> 9U & 7U];
  }
};

/// Adds the spill instructions that `annotations` marks in `code` to the spill bytes of `kernel`. Resets those at an
/// unknown annotation or instruction.
void add_spill_bytes(const Reader& annotations, const Reader& code, KernelInfo& kernel) {
  constexpr std::uint32_t spill_annotation = 1;
  using Annotation = std::array<std::uint32_t, 2>;
  for (std::size_t offset = 0; offset + sizeof(Annotation) <= annotations.size(); offset += sizeof(Annotation)) {
    const auto [kind, code_offset] = annotations.get<Annotation>(offset, record_subject);
    if (kind == spill_annotation && code_offset + sizeof(MemoryInstruction) > code.size()) continue;  // In a callee.
    const auto instruction =
        kind == spill_annotation ? code.get<MemoryInstruction>(code_offset, "an instruction") : MemoryInstruction{};
    const bool is_store = instruction.get_opcode() == MemoryInstruction::local_store;
    auto& total_bytes = is_store ? kernel.spill_store_bytes : kernel.spill_load_bytes;
    if (!total_bytes || (!is_store && instruction.get_opcode() != MemoryInstruction::local_load)) {
      kernel.spill_store_bytes = kernel.spill_load_bytes = std::nullopt;
      return;
    }
    *total_bytes += instruction.get_access_bytes();
  }
}

bool is_reference(const ElfSymbol& symbol) {
  return symbol.get_type() == symbol_cuda_texture || symbol.get_type() == symbol_cuda_surface;
}

class CubinParser {
 public:
  explicit CubinParser(const Elf& elf) : elf_(elf), symbols_(elf.read_symbols()) {}

  Description parse() && {
    result_.target = read_target(elf_);
    result_.has_dwarf = elf_.find_section(".debug_info") != nullptr;
    result_.relocatable = elf_.get_header().e_type == ET_REL || elf_.get_header().e_type == extensible_program_type;
    const std::vector<ElfRelocation> relocations = elf_.read_relocations(symbols_);
    for (const ElfSymbol& symbol : symbols_) add_symbol(symbol);
    if (!result_.references.empty()) add_reference_uses(relocations);
    for_each_record(elf_.find_section(".nv.info"), [&](const RecordHeader& header, const Reader& payload) {
      if (header.id == Attribute::registers || header.id == Attribute::frame_size || header.id == Attribute::stack_size)
        read_function_attribute(header, payload);
    });
    std::size_t described_count = 0;
    for (const ElfSection& section : elf_.get_sections()) {
      if (KernelInfo* info = claim_kernel_section(section.name, ".nv.info.", info_section_flag)) {
        read_attributes(section, *info);
        ++described_count;
      }
      if (KernelInfo* owner = claim_kernel_section(section.name, ".nv.shared.", shared_section_flag))
        read_shared_size(section, *owner);
    }
    if (described_count != result_.kernels.size())
      throw_invalid_image("is corrupt: a kernel has no attribute section.");
    result_.dynamic_parallelism |= std::ranges::any_of(result_.kernels, &KernelInfo::launches_children);
    return std::move(result_);
  }

 private:
  struct KernelEntry {
    std::size_t index;
    const ElfSymbol* symbol;
    unsigned section_flags = 0;
  };
  static constexpr unsigned info_section_flag = 1;
  static constexpr unsigned shared_section_flag = 2;

  /// Returns the kernel whose symbol follows `prefix` in the name `section`, or null. Throws for a duplicate section.
  KernelInfo* claim_kernel_section(std::string_view section, std::string_view prefix, unsigned section_flag) {
    const auto found = section.starts_with(prefix) ? kernels_.find(section.substr(prefix.size())) : kernels_.end();
    if (found == kernels_.end()) return nullptr;
    if ((found->second.section_flags & section_flag) != 0)
      throw_invalid_image(
          "has two sections named {}, so it is corrupt or has two kernels with one symbol. If several "
          "linked sources define that static kernel, rename it in all but one.",
          escape_string(section));
    found->second.section_flags |= section_flag;
    return &result_.kernels[found->second.index];
  }

  const ElfSymbol& get_symbol(std::uint32_t index) const {
    if (index >= symbols_.size())
      throw_invalid_image("is corrupt: an attribute refers to symbol {}, but the symbol count is {}.", index,
                          symbols_.size());
    return symbols_[index];
  }

  void add_symbol(const ElfSymbol& symbol) {
    if (symbol.get_type() == symbol_cuda_sampler) return;
    if (is_reference(symbol)) {
      const bool is_texture = symbol.get_type() == symbol_cuda_texture;
      result_.references.push_back(
          {std::string(symbol.name), is_texture ? ReferenceKind::texture : ReferenceKind::surface});
      return;
    }
    const bool is_variable = symbol.get_type() == STT_OBJECT || symbol.get_type() == symbol_cuda_variable;
    const bool is_shared =
        is_variable && ((symbol.entry.st_other & other_shared) != 0 ||
                        (symbol.section != nullptr && symbol.section->name.starts_with(".nv.shared")));
    if (result_.relocatable && !is_shared && !symbol.is_undefined() &&
        ELF64_ST_BIND(symbol.entry.st_info) == STB_GLOBAL) {
      result_.exports.emplace_back(symbol.name);
    }
    if (symbol.name == launch_wrapper_config_symbol) result_.has_launch_wrappers = true;
    if (is_shared) {
      result_.shared_variables.emplace_back(symbol.name);
    } else if (symbol.is_undefined()) {
      if (ELF64_ST_BIND(symbol.entry.st_info) == STB_GLOBAL) result_.add_import(symbol.name);
    } else if (symbol.section != nullptr && symbol.get_type() == STT_FUNC) {
      add_function(symbol);
    } else if (symbol.section != nullptr && is_variable && !is_internal_symbol(symbol.name) &&
               !is_toolkit_constant(symbol.name)) {
      add_variable(symbol);
    }
  }

  void add_function(const ElfSymbol& symbol) {
    // Compilers use the prefix "$" for data and cloned functions, but not for kernels.
    const bool is_listed = symbol.name.starts_with('$') || !is_internal_symbol(symbol.name);
    if (!is_kernel(symbol)) {
      result_.functions.emplace_back(symbol.name);
      std::uint64_t& offset = first_callee_offsets_.try_emplace(symbol.section, symbol.entry.st_value).first->second;
      offset = std::min(offset, symbol.entry.st_value);
    } else if (is_listed && kernels_.emplace(symbol.name, KernelEntry{kernels_.size(), &symbol}).second) {
      check_inside_section(symbol);
      result_.kernels.emplace_back().symbol = symbol.name;
    }
  }

  void add_variable(const ElfSymbol& symbol) {
    const std::string_view section = symbol.section->name;
    const bool is_constant = section == ".nv.constant3";
    if (!is_constant && section != ".nv.global" && section != ".nv.global.init") return;
    check_inside_section(symbol);
    const Space device_space = (symbol.entry.st_other & other_managed) != 0 ? Space::managed : Space::device;
    result_.globals.push_back(
        {std::string(symbol.name), is_constant ? Space::constant : device_space, symbol.entry.st_size});
  }

  static void check_inside_section(const ElfSymbol& symbol) {
    const std::uint64_t size = symbol.section->header.sh_size;
    if (symbol.entry.st_value > size || symbol.entry.st_size > size - symbol.entry.st_value) {
      throw_invalid_image("is corrupt: {} lies outside its section.", escape_string(symbol.name));
    }
  }

  void read_shared_size(const ElfSection& section, KernelInfo& kernel) const {
    const bool includes_reserved_bytes = !result_.relocatable && result_.target.sm >= first_sm_with_reserved_shared;
    const std::size_t size = section.header.sh_size;
    kernel.static_shared_bytes = size - (includes_reserved_bytes ? std::min(size, reserved_shared_bytes) : 0);
  }

  /// The driver patches the handle of a reference into the constant bank of each kernel, or in relocatable code a
  /// linker patches the instructions.
  void add_reference_uses(const std::vector<ElfRelocation>& relocations) {
    const std::string_view prefix = result_.relocatable ? ".text." : ".nv.constant0.";
    std::size_t name_bytes = 0;
    for (const ElfRelocation& relocation : relocations) {
      const std::string_view section = relocation.section->name;
      if (!is_reference(*relocation.symbol) || !section.starts_with(prefix)) continue;
      check_limit(name_bytes += section.size() + relocation.symbol->name.size(), limits::reference_use_bytes,
                  "bytes of names in its uses of references");
      if (const auto found = kernels_.find(section.substr(prefix.size())); found != kernels_.end())
        result_.kernels[found->second.index].references.emplace_back(relocation.symbol->name);
    }
    for (KernelInfo& kernel : result_.kernels) {
      std::ranges::sort(kernel.references);
      kernel.references.erase(std::unique(kernel.references.begin(), kernel.references.end()), kernel.references.end());
    }
  }

  void read_function_attribute(const RecordHeader& header, const Reader& payload) {
    const auto [symbol, value] = payload.get<std::array<std::uint32_t, 2>>(0, record_subject);
    const auto found = kernels_.find(get_symbol(symbol).name);
    if (found == kernels_.end()) return;
    KernelInfo& kernel = result_.kernels[found->second.index];
    if (header.id == Attribute::registers) {
      kernel.registers = static_cast<int>(value);
    } else if (value != unbounded_stack_size) {
      kernel.local_bytes = std::max<std::size_t>(kernel.local_bytes, value);
    }
  }

  /// Returns the instructions of `kernel` without those of the callees that follow it in its section.
  Reader get_own_code(const KernelInfo& kernel) const {
    const ElfSection* section = kernels_.at(kernel.symbol).symbol->section;
    const auto callee = first_callee_offsets_.find(section);
    const std::size_t size = section->bytes.size();
    return Reader(section->bytes.first(callee != first_callee_offsets_.end() ? std::min(callee->second, size) : size));
  }

  void read_attributes(const ElfSection& section, KernelInfo& kernel) {
    check_limit(attribute_bytes_ += section.bytes.size(), elf_.get_file_size(), "bytes of attributes");
    std::vector<std::pair<std::uint16_t, ParameterInfo>> parameters;
    bool are_spills_known = kernel.local_bytes == 0;
    kernel.spill_store_bytes = kernel.spill_load_bytes = 0;
    for_each_record(&section, [&](const RecordHeader& header, const Reader& payload) {
      switch (header.id) {
        case Attribute::parameter:
        case Attribute::large_parameter: {
          const auto entry = payload.get<ParameterRecord>(0, record_subject);
          if (entry.offset == reference_parameter_offset) throw_reference_parameter();
          const auto size = header.id == Attribute::parameter ? entry.size_and_flags >> parameter_size_shift
                                                              : entry.size_and_flags & large_parameter_size_mask;
          parameters.push_back({entry.ordinal, {entry.offset, size}});
          break;
        }
        case Attribute::max_threads: {
          const auto [x, y, z] = payload.get<std::array<std::uint32_t, 3>>(0, record_subject);
          kernel.max_threads = x * y * z;
          break;
        }
        case Attribute::required_block: kernel.required_block = read_extent(payload); break;
        case Attribute::cluster_dimensions: kernel.required_cluster = read_extent(payload); break;
        case Attribute::explicit_cluster: kernel.needs_cluster = true; break;
        case Attribute::max_cluster_blocks:
          kernel.max_cluster_blocks = payload.get<std::uint32_t>(0, record_subject);
          break;
        case Attribute::grid_counts_clusters: kernel.grid_counts_clusters = true; break;
        case Attribute::externals: kernel.launches_children |= imports_launch_function(payload); break;
        case Attribute::toolkit_version:
          are_spills_known |= payload.get<std::uint32_t>(0, record_subject) >= first_annotating_toolkit;
          break;
        case Attribute::annotations:
          are_spills_known = true;
          add_spill_bytes(payload, get_own_code(kernel), kernel);
          break;
        default: break;
      }
    });
    if (!are_spills_known) kernel.spill_store_bytes = kernel.spill_load_bytes = std::nullopt;
    set_parameters(std::move(parameters), kernel);
  }

  bool imports_launch_function(const Reader& externals) const {
    for (std::size_t offset = 0; offset < externals.size(); offset += sizeof(std::uint32_t)) {
      const std::string_view name = get_symbol(externals.get<std::uint32_t>(offset, record_subject)).name;
      if (name.starts_with("__cuda") && contains(name, "LaunchDevice")) return true;
    }
    return false;
  }

  static void set_parameters(std::vector<std::pair<std::uint16_t, ParameterInfo>> parameters, KernelInfo& kernel) {
    std::ranges::sort(parameters, {}, [](const auto& entry) { return entry.first; });
    kernel.parameters.reserve(parameters.size());
    std::size_t end = 0;
    for (const auto& [ordinal, layout] : parameters) {
      if (ordinal != kernel.parameters.size() || layout.offset < end ||
          layout.offset + layout.size > limits::parameter_bytes) {
        throw_invalid_image("is corrupt: the parameters of {} overlap, are too large or are incomplete.",
                            escape_string(kernel.symbol));
      }
      end = layout.offset + layout.size;
      kernel.parameters.push_back(layout);
    }
  }

  const Elf& elf_;
  std::vector<ElfSymbol> symbols_;
  std::unordered_map<std::string_view, KernelEntry> kernels_;
  std::unordered_map<const ElfSection*, std::uint64_t> first_callee_offsets_;
  std::size_t attribute_bytes_ = 0;
  Description result_;
};

}  // namespace

bool is_kernel(const ElfSymbol& symbol) {
  return symbol.section != nullptr && symbol.get_type() == STT_FUNC && (symbol.entry.st_other & other_kernel) != 0;
}

Description parse_cubin(ByteSpan bytes) {
  const Elf elf(bytes);
  if (elf.get_header().e_machine != EM_CUDA) throw_invalid_image("is an ELF file for the host, not a cubin.");
  return CubinParser(elf).parse();
}

}  // namespace cumod::detail
