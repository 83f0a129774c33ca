#include "format/ptx_shared_memory.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "format/parser_limits.hpp"
#include "format/ptx_lexer.hpp"
#include "format/reader.hpp"

namespace cumod::detail {
namespace {

/// The references from functions to functions and shared variables. The nodes are the functions, then one node for an
/// indirect call, then the variables.
class SharedReferenceGraph {
 public:
  explicit SharedReferenceGraph(const PtxSharedDeclarations& declarations)
      : indirect_call_(declarations.functions.size()), nodes_(indirect_call_ + 1) {
    for (std::size_t index = 0; index < indirect_call_; ++index) {
      if (!declarations.functions[index].is_kernel) scope_[declarations.functions[index].name] = index;
    }
    for (const auto& variable : declarations.module_variables) scope_[variable.name] = add_variable(variable);
    for (const auto& [name, node] : scope_) filter_.add_word(name);
    for (const std::string_view keyword : {"call", ".callprototype"}) filter_.add_word(keyword);
    const bool has_module_references =
        !declarations.module_variables.empty() || std::ranges::any_of(declarations.functions, [](const auto& function) {
          return !function.is_kernel && !function.variables.empty();
        });
    for (std::size_t index = 0; index < indirect_call_; ++index) {
      const auto& function = declarations.functions[index];
      if (has_module_references || function.variables.size() > 1) {
        read_body(index, function);
      } else if (!function.variables.empty()) {  // The size of one variable does not depend on its uses.
        const std::size_t node = add_variable(function.variables.front());
        nodes_[index].successors.push_back(node);
      }
    }
    if (has_module_references) {
      for (const std::string_view initializer : declarations.initializers) read_initializer(initializer);
    }
    rank_functions(declarations.functions);
    for (Node& node : nodes_) {
      std::ranges::sort(node.successors);
      node.successors.erase(std::unique(node.successors.begin(), node.successors.end()), node.successors.end());
    }
  }

  /// Returns the references and the padded size of the variables that the function at index `kernel` reaches.
  PtxKernelUsage compute_usage(std::size_t kernel) {
    std::vector<std::size_t> reached{kernel};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const std::vector<std::size_t>& successors = nodes_[reached[next]].successors;
      check_limit(visited_edge_count_ += successors.size(), limits::call_graph_edges,
                  "references in the call graphs of its kernels");
      for (const std::size_t successor : successors) {
        if (std::exchange(nodes_[successor].last_kernel, kernel) != kernel) reached.push_back(successor);
      }
    }
    std::erase_if(reached, [&](std::size_t index) { return nodes_[index].variable == nullptr; });
    // ptxas allocates referenced variables with external linkage, the other referenced ones, and then the unreferenced
    // ones by function.
    std::ranges::sort(reached, {}, [&](std::size_t index) {
      const Node& node = nodes_[index];
      if (!node.is_referenced) return std::tuple(2, nodes_[node.declaring_function].function_rank, index);
      return std::tuple(node.variable->has_external_linkage ? 0 : 1, std::size_t{0}, index);
    });
    PtxKernelUsage usage;
    for (const std::size_t index : reached) {
      const PtxSharedDeclarations::Variable& variable = *nodes_[index].variable;
      usage.static_shared_bytes = round_up(usage.static_shared_bytes, variable.alignment) + variable.size_bytes;
      if (!variable.is_reference) continue;
      check_limit(reference_use_bytes_ += sizeof(std::string) + variable.name.size(), limits::reference_use_bytes,
                  "bytes of names in its uses of references");
      usage.references.emplace_back(variable.name);
    }
    std::ranges::sort(usage.references);
    return usage;
  }

 private:
  struct Node {
    const PtxSharedDeclarations::Variable* variable = nullptr;
    bool is_referenced = false;
    std::size_t declaring_function = 0;      ///< For a variable in a body.
    std::size_t function_rank = 0;           ///< For a function: kernels come first, and each group is sorted by name.
    std::optional<std::size_t> last_kernel;  ///< The last kernel whose traversal reached this node.
    std::vector<std::size_t> successors;
  };
  struct HiddenBinding {
    std::string_view name;
    std::optional<std::size_t> node;
    std::size_t block_depth;
  };

  std::size_t add_variable(const PtxSharedDeclarations::Variable& variable) {
    nodes_.emplace_back().variable = &variable;
    return nodes_.size() - 1;
  }

  void rank_functions(const std::vector<PtxSharedDeclarations::Function>& functions) {
    std::vector<std::size_t> indices(functions.size());
    std::iota(indices.begin(), indices.end(), std::size_t{0});
    std::ranges::sort(indices, {},
                      [&](std::size_t index) { return std::pair(!functions[index].is_kernel, functions[index].name); });
    for (std::size_t rank = 0; rank < indices.size(); ++rank) nodes_[indices[rank]].function_rank = rank;
  }

  std::optional<std::size_t> find_node(std::string_view name) const {
    const auto found = scope_.find(name);
    return found != scope_.end() ? found->second : std::nullopt;
  }

  void read_initializer(std::string_view text) {
    PtxLexer lexer(text);
    for (auto token = lexer.next(); !token.empty(); token = lexer.next()) {
      if (const auto node = find_node(token); node && *node < indirect_call_)
        nodes_[indirect_call_].successors.push_back(*node);
    }
  }

  void read_body(std::size_t index, const PtxSharedDeclarations::Function& function) {
    std::vector<HiddenBinding> hidden_bindings;
    auto next_variable = function.variables.begin();
    std::size_t block_depth = 0;
    bool is_call = false;
    for (const auto& variable : function.variables) filter_.add_word(variable.name);
    PtxLexer lexer(function.body);
    const auto read_token = [&] {
      if (!is_call) lexer.skip_other_words(filter_);
      return lexer.next();
    };
    for (auto token = read_token(); !token.empty(); token = read_token()) {
      if (next_variable != function.variables.end() && token.data() == next_variable->name.data()) {
        const std::size_t node = add_variable(*next_variable++);
        nodes_[node].declaring_function = index;
        nodes_[index].successors.push_back(node);
        hidden_bindings.push_back({token, std::exchange(scope_[token], node), block_depth});
      } else if (token == "{") {
        ++block_depth;
      } else if (token == "}") {
        restore_bindings(hidden_bindings, block_depth--);
      } else if (token == ";" || token == "call" || token.starts_with("call.")) {
        is_call = token != ";";
      } else if (token == ".callprototype") {
        nodes_[index].successors.push_back(indirect_call_);
      } else if (const auto node = find_node(token)) {
        nodes_[index].successors.push_back(*node);
        nodes_[*node].is_referenced = true;
        if (*node < indirect_call_ && !is_call) nodes_[indirect_call_].successors.push_back(*node);
      }
    }
    restore_bindings(hidden_bindings, 0);
  }

  void restore_bindings(std::vector<HiddenBinding>& bindings, std::size_t min_block_depth) {
    for (; !bindings.empty() && bindings.back().block_depth >= min_block_depth; bindings.pop_back())
      scope_[bindings.back().name] = bindings.back().node;
  }

  std::size_t indirect_call_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string_view, std::optional<std::size_t>> scope_;
  PtxWordFilter filter_;  ///< The words that `read_body` reacts to.
  std::size_t visited_edge_count_ = 0;
  std::size_t reference_use_bytes_ = 0;
};

}  // namespace

std::vector<PtxKernelUsage> compute_kernel_usage(const PtxSharedDeclarations& declarations) {
  constexpr std::uint64_t min_dynamic_alignment = 16;
  const std::uint64_t alignment =
      declarations.dynamic_alignment == 0 ? 1 : std::max(declarations.dynamic_alignment, min_dynamic_alignment);
  SharedReferenceGraph graph(declarations);
  std::vector<PtxKernelUsage> usages(declarations.functions.size());
  for (std::size_t index = 0; index < usages.size(); ++index) {
    if (!declarations.functions[index].is_kernel) continue;
    usages[index] = graph.compute_usage(index);
    usages[index].static_shared_bytes = round_up(usages[index].static_shared_bytes, alignment);
  }
  return usages;
}

}  // namespace cumod::detail
