#include "batch/planner.hpp"

#include "batch/transfer_planner.hpp"

namespace cumod::detail {
namespace {

class Planner {
 public:
  Planner(const Recording& recording, const PlanResources& resources, Plan& plan)
      : recording_(recording), resources_(resources), plan_(plan), transfers_(recording, resources, plan) {}

  /// Appends the steps of a sequence of commands.
  void add_sequence(std::span<const Command> commands, const Nesting& nesting) {
    while (!commands.empty()) commands = commands.subspan(add_first_commands(commands, nesting));
  }

 private:
  /// Appends the steps of the first command, its body, and the commands that coalesce with it. Returns their number.
  std::size_t add_first_commands(std::span<const Command> commands, Nesting nesting) {
    const Command& first = commands.front();
    const bool uses_kernels = resources_.transfer_kernels != nullptr && (nesting.is_in_body || !resources_.is_captured);
    // A graph does not wait for the children of its last node, and a parent runs long enough to hide its launch.
    // Graphs do not support texture and surface references.
    if (const auto* launch = std::get_if<LaunchCommand>(&first)) {
      if (uses_kernels && !launch->kernel->requires_direct_launch()) [[likely]] {
        emplace_alternative<LaunchStep>(plan_.steps).command = launch;
      } else {
        plan_.steps.emplace_back(DirectStep{&first});
      }
    } else if (const auto* graph = std::get_if<GraphCommand>(&first)) {
      plan_.steps.emplace_back(GraphStep{graph->graph});
    } else if (const auto* conditional = std::get_if<ConditionalCommand>(&first)) {
      const ConditionalStep step{describe_condition(*conditional, nesting)};
      nesting.is_in_loop |= conditional->is_loop;
      add_nested(step, first, nesting, resources_.transfer_kernels != nullptr);
    } else if (std::holds_alternative<ForkCommand>(first)) {
      nesting.is_in_branch = true;
      add_nested(ForkStep{}, first, nesting, true);
    } else if (std::holds_alternative<BranchCommand>(first)) {
      add_nested(BranchStep{}, first, nesting, true);
    } else {
      return uses_kernels ? transfers_.add_first_transfers(commands, nesting)
                          : transfers_.add_direct(commands.first(1));
    }
    return 1 + get_body_size(first);
  }

  template <class Header>
  void add_nested(const Header& header, const Command& command, Nesting nesting, bool fits_graph) {
    const std::size_t index = plan_.steps.size();
    plan_.steps.emplace_back(header);
    nesting.is_in_body = true;
    add_sequence(get_body(command), nesting);
    const std::span body = std::span(plan_.steps).subspan(index + 1);
    auto& added = std::get<Header>(plan_.steps[index]);
    added.body_size = body.size();
    added.fits_graph = fits_graph && std::ranges::all_of(body, can_be_in_graph);
  }

  ConditionDescriptor describe_condition(const ConditionalCommand& command, const Nesting& nesting) {
    ConditionDescriptor descriptor{};
    descriptor.condition = std::bit_cast<const int*>(command.condition.get_address());
    descriptor.max_pass_count = command.max_pass_count;
    descriptor.is_loop = command.is_loop;
    descriptor.adds_to_total = nesting.is_in_loop;
    if (std::byte* results = recording_.find_results()->get_data(); results != nullptr && !resources_.is_captured)
      descriptor.total = reinterpret_cast<std::int64_t*>(results + command.result_offset);
    // A graph with a conditional node has one instantiation at a time, so no two executions share the counter.
    if (command.is_loop && resources_.transfer_kernels != nullptr)
      descriptor.counter = std::bit_cast<std::int64_t*>(resources_.counter_memory) + loop_count_++;
    return descriptor;
  }

  const Recording& recording_;
  const PlanResources& resources_;
  Plan& plan_;
  std::size_t loop_count_ = 0;
  TransferPlanner transfers_;
};

}  // namespace

void make_plan(const Recording& recording, const PlanResources& resources, Plan& plan) {
  plan.clear();
  Planner(recording, resources, plan).add_sequence(recording.get_commands(), {});
  std::vector<const NativeModule*>& owners = plan.constant_owners;
  std::ranges::sort(owners);
  owners.erase(std::unique(owners.begin(), owners.end()), owners.end());
}

}  // namespace cumod::detail
