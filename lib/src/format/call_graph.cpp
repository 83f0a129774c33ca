#include "format/call_graph.hpp"

#include <unordered_map>

#include "format/cubin.hpp"

namespace cumod::detail {
namespace {

/// `.nv.callgraph` is a list of pairs. A pair whose first member is 0 starts one of these tables.
enum CallGraphTable : std::int32_t {
  calls = -1,              ///< A caller and its callee.
  address_taken = -2,      ///< A function and its prototype.
  address_references = -4  ///< A function, and one whose address it takes, directly or through an initializer.
};

/// Functions are identified by their index in the symbol table.
class CallGraph {
 public:
  CallGraph(const ElfSection* section, std::size_t symbol_count)
      : predecessors_(symbol_count), is_address_taken_(symbol_count, section == nullptr) {
    const Reader reader(section != nullptr ? section->bytes : ByteSpan());
    using Pair = std::array<std::int32_t, 2>;
    std::int32_t table = 0;
    for (std::size_t offset = 0; offset < reader.size(); offset += sizeof(Pair)) {
      const auto [first, second] = reader.get<Pair>(offset, "the call graph");
      if (first == 0) {
        table = second;
      } else if (table == address_taken) {
        is_address_taken_[check_index(first)] = true;
      } else if (table == calls || table == address_references) {
        predecessors_[check_index(second)].push_back(check_index(first));
      }
    }
  }

  bool is_address_taken(std::size_t function) const { return is_address_taken_[function]; }
  bool is_referenced(std::size_t function) const { return !predecessors_[function].empty(); }

  /// Marks the functions that have a path of at least one edge to one of `targets`.
  std::vector<bool> find_ancestors(std::vector<std::size_t> targets) const {
    std::vector<bool> is_ancestor(predecessors_.size());
    while (!targets.empty()) {
      const std::size_t function = targets.back();
      targets.pop_back();
      for (const std::size_t predecessor : predecessors_[function]) {
        if (!is_ancestor[predecessor]) targets.push_back(predecessor);
        is_ancestor[predecessor] = true;
      }
    }
    return is_ancestor;
  }

 private:
  std::size_t check_index(std::int32_t index) const {
    if (index < 0 || static_cast<std::size_t>(index) >= predecessors_.size())
      throw_invalid_image("is corrupt: the call graph refers to symbol {}, but the symbol count is {}.", index,
                          predecessors_.size());
    return static_cast<std::size_t>(index);
  }

  std::vector<std::vector<std::size_t>> predecessors_;
  std::vector<bool> is_address_taken_;
};

}  // namespace

LaunchGraph read_launch_graph(const Elf& cubin, const Description& description) {
  const std::vector<ElfSymbol> symbols = cubin.read_symbols();
  const CallGraph graph(cubin.find_section(".nv.callgraph"), symbols.size());
  std::unordered_map<std::string_view, std::size_t> kernel_symbols;
  std::vector<std::size_t> children;  // Includes the device runtime's memcpy and memset, which launch kernels.
  for (std::size_t index = 0; index < symbols.size(); ++index) {
    if (symbols[index].name.starts_with("__cudaCDP2Mem")) children.push_back(index);
    if (!is_kernel(symbols[index])) continue;
    kernel_symbols.emplace(symbols[index].name, index);
    if (graph.is_address_taken(index)) children.push_back(index);
  }

  LaunchGraph result;
  std::vector<std::size_t> launching_children;
  for (std::size_t index = 0; index < description.kernels.size(); ++index) {
    const KernelInfo& kernel = description.kernels[index];
    const std::size_t symbol = kernel_symbols.at(kernel.symbol);
    if (!graph.is_address_taken(symbol)) continue;
    result.child_indices.push_back(index);
    if (kernel.launches_children) launching_children.push_back(symbol);
  }
  if (launching_children.empty()) return result;

  // The graph omits some references through tables. Then, and if a parent references no kernel because it receives its
  // children as pointers, any child may be the one that is launched.
  const bool is_complete =
      std::ranges::all_of(launching_children, [&](std::size_t child) { return graph.is_referenced(child); });
  const std::vector<bool> references_child = graph.find_ancestors(std::move(children));
  const std::vector<bool> references_parent = graph.find_ancestors(std::move(launching_children));
  for (const KernelInfo& kernel : description.kernels) {
    const std::size_t symbol = kernel_symbols.at(kernel.symbol);
    if (kernel.launches_children && (references_parent[symbol] || !references_child[symbol] || !is_complete))
      result.nested_parents.insert(kernel.symbol);
  }
  return result;
}

}  // namespace cumod::detail
