#include "batch/executor.hpp"

#include "batch/graph_cache.hpp"
#include "memory/host_transfer.hpp"
#include "memory/transfer.hpp"
#include "module/transfer_kernels.hpp"
#include "support/scope_exit.hpp"
#include "support/trace.hpp"

namespace cumod::detail {
namespace {

/// A long batch is split into graphs of this many steps, so the GPU starts while the rest is being patched.
constexpr std::size_t max_graph_step_count = 128;

/// Returns the number of leading steps that can form one graph. A body stays with its header, and a `CommitStep` with
/// the step before it.
std::size_t count_graph_steps(std::span<const Step> steps) {
  std::size_t count = 0;
  while (count < steps.size() && can_be_in_graph(steps[count]) &&
         (count < max_graph_step_count || std::holds_alternative<CommitStep>(steps[count]))) {
    count += 1 + get_body_size(steps[count]);
  }
  return count;
}

/// Returns whether stream capture cannot record `step`, so that its nodes are added to the captured graph directly.
bool needs_explicit_nodes(const Step& step) {
  return std::holds_alternative<GraphStep>(step) || (is_control_flow(step) && can_be_in_graph(step));
}

/// One direct copy costs less than a graph that does nothing else.
bool is_single_write(std::span<const Step> steps) {
  const auto* transfer = std::get_if<TransferStep>(&steps.front());
  return transfer != nullptr && std::get_if<WriteCommand>(transfer->equivalent_command) != nullptr &&
         (steps.size() == 1 || (steps.size() == 2 && std::holds_alternative<CommitStep>(steps.back())));
}

/// Such a recording does not amortize planning.
bool is_single_write(std::span<const Command> commands) {
  return commands.size() == 1 && std::holds_alternative<WriteCommand>(commands.front());
}

bool is_launch(const Step& step) { return std::holds_alternative<LaunchStep>(step); }

}  // namespace

void Executor::submit(Recording& recording, StreamRef stream_ref) {
  const TraceRange trace("submit");
  ContextState& context = recording.get_context();
  SharedReloadLock reload_lock;
  recording.rebind_handles(reload_lock);
  StreamScope stream(context, stream_ref);
  BatchResults* results = recording.find_results();
  if (results != nullptr && results->has_reads()) stream.prepare_to_wait("submit a batch that reads");
  if (results != nullptr && !results->has_reads() && (stream.is_capturing() || !recording.are_results_referenced())) {
    std::exchange(results, nullptr)->deallocate();  // Nothing can read the pass counts.
  }
  if (results != nullptr) results->allocate();
  recording.allocate_triton_scratch(stream_ref);

  const TransferKernels& kernels = load_transfer_kernels(context);
  const std::uint64_t external_generation = ConstantBank::get_external_generation();
  PlanResources resources{.is_captured = stream.is_capturing()};
  if (kernels.module != nullptr && !is_single_write(recording.get_commands()) &&
      (results == nullptr || results->is_pinned())) {
    resources.transfer_kernels = &kernels;
    if (const std::size_t loop_count = recording.get_loop_count(); loop_count != 0)
      resources.counter_memory = recording.allocate_device_memory(loop_count * sizeof(std::int64_t), stream_ref);
  }
  make_plan_with_memory(recording, resources);
  arguments_.bind(recording.get_arena(), plan_);
  if (stream.is_capturing()) prepare_capture(recording, stream);

  const ScopeExit unlock_banks([&] { bank_locks_.clear(); });
  for (const NativeModule* module : plan_.constant_owners)
    bank_locks_.emplace_back(module->get_constant_bank(), stream, plan_.rewrites_gaps);
  // Another thread may have taken the address of a constant in a gap after planning and before locking.
  if (plan_.rewrites_gaps && external_generation != ConstantBank::get_external_generation()) {
    resources.may_rewrite_gaps = false;
    make_plan(recording, resources, plan_);
  }
  bool is_queued = false;
  const ScopeExit end_submission([&] {
    if (results != nullptr) results->end_submission(stream.get_native(), is_queued);
    bank_locks_.clear();
    stream.end();
    recording.clear();
  });
  has_launched_graph_ = false;
  execute_steps(plan_.steps, recording, stream);
  if (!has_launched_graph_) ++get_graph_cache(context).get_counters().direct_submission_count;
  is_queued = true;
}

/// The planner calls no driver function, so it reports the memory that it lacks, and runs again with that memory.
void Executor::make_plan_with_memory(Recording& recording, PlanResources& resources) {
  make_plan(recording, resources, plan_);
  const Plan::MissingMemory& missing = plan_.missing_memory;
  if (missing.is_empty()) return;
  for (const NativeModule* module : missing.constant_staging_owners) module->allocate_constant_staging();
  if (missing.payload_bytes != 0) {
    if (std::byte* const payload = recording.lease_pinned_memory(missing.payload_bytes))
      resources.payload_memory = {payload, missing.payload_bytes};
  }
  make_plan(recording, resources, plan_);
}

/// Throws `capture`, before anything is queued, if the plan cannot be part of the application's graph.
void Executor::prepare_capture(Recording& recording, const StreamScope& stream) {
  const std::span<const Step> steps = plan_.steps;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (const auto* direct = std::get_if<DirectStep>(&steps[index])) {
      if (const auto* launch = std::get_if<LaunchCommand>(direct->command)) launch->kernel->check_capturable();
    } else if (needs_explicit_nodes(steps[index])) {
      try {
        // Nodes cannot be removed from a graph under capture, so a scratch graph shows whether the driver accepts them.
        const RelaxedCapture relaxed;
        const ExecutableGraph scratch(stream.get_context(), steps.subspan(index, 1 + get_body_size(steps[index])),
                                      arguments_);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::context_lost || error.code() == ErrorCode::out_of_memory) throw;
        throw Error(ErrorCode::capture,
                    fmt::format("Cannot submit the batch under stream capture: the driver rejects its control flow or "
                                "its Graph as part of another graph. {}",
                                error.what()),
                    error.driver_result());
      }
      index += get_body_size(steps[index]);
    } else if (std::holds_alternative<ConditionalStep>(steps[index])) {
      throw_error(ErrorCode::capture,
                  "Cannot submit the batch under stream capture: the host has to test the condition of a repeat_while "
                  "or run_if whose body launches a dynamic parallelism parent or a kernel with references, or "
                  "writes more than the pinned staging memory holds. Submit it outside the capture.");
    }
  }
  for (const Step& step : steps) {
    if (const auto* commit = std::get_if<CommitStep>(&step)) {
      commit->module->get_constant_bank().add_external_range(
          {commit->destination, commit->destination + commit->size_bytes});
    }
  }
  recording.retain_in_capture(stream);
  if (BatchResults* results = recording.find_results()) results->mark_captured();
}

void Executor::execute_steps(std::span<const Step> steps, const Recording& recording, const StreamScope& stream) {
  while (!steps.empty()) {
    const std::size_t graph_step_count = stream.is_capturing() ? 0 : count_graph_steps(steps);
    std::size_t step_count = graph_step_count != 0 ? graph_step_count : 1 + get_body_size(steps.front());
    while (step_count < steps.size() && std::holds_alternative<CommitStep>(steps[step_count])) ++step_count;
    const std::span<const Step> segment = steps.first(step_count);
    steps = steps.subspan(step_count);
    if (stream.is_capturing() && needs_explicit_nodes(segment.front())) {
      add_captured_nodes(stream, segment, arguments_);
    } else if (graph_step_count == 0 || !try_execute_as_graph(segment, stream)) {
      execute_on_stream(segment, recording, stream);
    }
  }
}

bool Executor::try_execute_as_graph(std::span<const Step> steps, const StreamScope& stream) {
  if (is_single_write(steps) || !get_graph_cache(stream.get_context()).try_launch(steps, arguments_, stream))
    return false;
  has_launched_graph_ = true;
  if (std::ranges::any_of(steps, is_launch)) stream.mark_launched();
  if (!is_launch(steps.back()) || std::ranges::any_of(steps, is_control_flow)) stream.require_barrier();
  return true;
}

void Executor::execute_on_stream(std::span<const Step> steps, const Recording& recording, const StreamScope& stream) {
  bool has_staged_constants = false;
  for_each_outermost(steps, [&](const Step& step) {
    visit_variant(
        step,
        [&](const LaunchStep& launch) {
          launch.command->kernel->launch(launch.command->launch, arguments_.get_pointers(*launch.command), stream);
        },
        [&](const TransferStep& transfer) {
          has_staged_constants = transfer.equivalent_command == nullptr;
          if (transfer.equivalent_command != nullptr)
            return execute_command(*transfer.equivalent_command, recording, stream);
          const LaunchConfig config(transfer.launch, stream.get_native());
          cuda().cuLaunchKernelEx(&config, transfer.function, arguments_.get_pointers(transfer), nullptr);
          stream.require_barrier();
        },
        [&](const CommitStep& commit) {
          if (has_staged_constants)
            cuda().cuMemcpyAsync(commit.destination, commit.source, commit.size_bytes, stream.get_native());
        },
        [&](const DirectStep& direct) { execute_command(*direct.command, recording, stream); },
        [&](const GraphStep& child) { child.graph->launch(stream); },
        [&](const ConditionalStep&) { execute_conditional(step, recording, stream); },
        [&](const ForkStep&) {
          for_each_outermost(get_body(step),
                             [&](const Step& branch) { execute_steps(get_body(branch), recording, stream); });
        },
        [](const BranchStep&) {});
  });
}

/// Tests the condition on the host, and so blocks before each pass.
void Executor::execute_conditional(const Step& step, const Recording& recording, const StreamScope& stream) {
  const ConditionDescriptor& descriptor = std::get<ConditionalStep>(step).descriptor;
  for (std::int64_t pass_count = 0; pass_count < descriptor.max_pass_count; ++pass_count) {
    int condition = 0;
    copy_to_host(stream, std::as_writable_bytes(std::span(&condition, 1)),
                 std::bit_cast<CUdeviceptr>(descriptor.condition));
    if (condition == 0) return;
    if (descriptor.total != nullptr) ++*descriptor.total;
    execute_steps(get_body(step), recording, stream);
  }
}

void Executor::execute_command(const Command& command, const Recording& recording, const StreamScope& stream) {
  const Arena& arena = recording.get_arena();
  visit_variant(
      command,
      [&](const LaunchCommand& launch) {
        launch.kernel->launch(launch.launch, arguments_.get_pointers(launch), stream);
      },
      [&](const WriteCommand& write) {
        write_memory(stream, write.destination.get_resource(), write.destination.offset, arena[write.value]);
      },
      [&](const LargeWriteCommand& write) {
        const MemoryRange& range = write.destination;
        if (stream.is_capturing() || !write.is_pinned)
          return write_memory(stream, range.get_resource(), range.offset, {write.value, range.size_bytes});
        cuda().cuMemcpyHtoDAsync(range.get_address(), write.value, range.size_bytes, stream.get_native());
      },
      [&](const ReadCommand& read) {
        const BatchResults& results = *recording.find_results();
        const std::span destination(results.get_data() + read.result_offset, read.source.size_bytes);
        if (!results.is_pinned()) return copy_to_host(stream, destination, read.source.get_address());
        if (!destination.empty())
          cuda().cuMemcpyDtoHAsync(destination.data(), read.source.get_address(), destination.size(),
                                   stream.get_native());
      },
      [&](const CopyCommand& copy) {
        copy_memory(stream, copy.destination.get_resource(), copy.source.get_resource());
      },
      [&](const FillCommand& fill) { fill_memory(stream, fill.destination->current, arena[fill.pattern]); },
      [](const auto&) {});  // The other commands never become a `DirectStep`.
}

}  // namespace cumod::detail
