#pragma once

#include "batch/planner.hpp"
#include "batch/step_arguments.hpp"

namespace cumod::detail {

/// Plans a recording and queues its work. Between submissions it keeps only capacity.
class Executor {
 public:
  /// Clears `recording` once any of its work may have been queued.
  void submit(Recording& recording, StreamRef stream_ref);

 private:
  void make_plan_with_memory(Recording& recording, PlanResources& resources);
  void prepare_capture(Recording& recording, const StreamScope& stream);
  void execute_steps(std::span<const Step> steps, const Recording& recording, const StreamScope& stream);
  bool try_execute_as_graph(std::span<const Step> steps, const StreamScope& stream);
  void execute_on_stream(std::span<const Step> steps, const Recording& recording, const StreamScope& stream);
  void execute_conditional(const Step& step, const Recording& recording, const StreamScope& stream);
  void execute_command(const Command& command, const Recording& recording, const StreamScope& stream);

  bool has_launched_graph_ = false;
  Plan plan_;
  StepArguments arguments_;
  std::vector<ConstantBank::Lock> bank_locks_;
};

}  // namespace cumod::detail
