#pragma once

#include "batch/plan.hpp"

namespace cumod::detail {

/// Resolves the parameters of steps to bytes, and to the array of pointers that the driver takes.
class StepArguments {
 public:
  /// Must precede the other calls for the steps of `plan`.
  void bind(const Arena& recording_arena, const Plan& plan) {
    recording_arena_ = &recording_arena;
    plan_arena_ = &plan.parameters;
  }

  ByteSpan get_bytes(const LaunchCommand& command) const { return (*recording_arena_)[command.parameters]; }
  ByteSpan get_bytes(const TransferStep& step) const { return (*plan_arena_)[step.parameter]; }

  /// The result is valid until the next call.
  void** get_pointers(const LaunchCommand& command) {
    const std::vector<ParameterInfo>& layout = command.kernel->get_info().parameters;
    if (layout.size() > pointers_.size()) pointers_.resize(layout.size());
    auto* const values = const_cast<std::byte*>(get_bytes(command).data());
    std::ranges::transform(layout, pointers_.begin(),
                           [&](ParameterInfo parameter) { return values + parameter.offset; });
    return pointers_.data();
  }
  void** get_pointers(const TransferStep& step) {
    pointers_[0] = const_cast<std::byte*>(get_bytes(step).data());
    return pointers_.data();
  }

 private:
  const Arena* recording_arena_ = nullptr;
  const Arena* plan_arena_ = nullptr;
  std::vector<void*> pointers_{nullptr};
};

}  // namespace cumod::detail
