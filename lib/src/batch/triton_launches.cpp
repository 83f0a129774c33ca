#include "batch/triton_launches.hpp"

#include <cstring>

namespace cumod::detail {
namespace {

/// Sets `command` to the launch of the variant that `arguments` select, and returns that variant.
const LoadedVariant& bind_triton_launch(const LoadedKernel& launcher, const Launch& launch,
                                        std::span<const Argument> arguments, Arena& arena,
                                        SharedReloadLock& reload_lock, LaunchCommand& command) {
  const LoadedVariant& variant = launcher.find_triton_launcher()->select_variant(arguments, reload_lock);
  command.kernel = variant.get_kernel().get();
  variant.prepare_launch(launch, command.launch);
  variant.get_scratch_bytes(command.launch);  // Throws for a size that no submission could allocate.
  command.parameters = arena.allocate(variant.get_parameter_bytes());
  // The graph cache compares parameters as bytes, including the padding.
  std::ranges::fill(arena[command.parameters], std::byte{});
  variant.write_parameters(arguments, arena[command.parameters].data());
  return variant;
}

}  // namespace

const LoadedVariant& TritonLaunches::add_launch(const KernelSlot& slot, const Launch& launch,
                                                std::span<const Argument> arguments, bool is_in_branch,
                                                std::vector<Command>& commands, Arena& arena,
                                                SharedReloadLock& reload_lock) {
  LaunchCommand command{};
  const LoadedVariant& variant = bind_triton_launch(*slot.current, launch, arguments, arena, reload_lock, command);
  commands.emplace_back(command);
  const bool has_reloadable_arguments = std::ranges::any_of(arguments, [](const Argument& argument) {
    return argument.resource != nullptr && (*argument.resource)->is_reloadable;
  });
  const bool is_reloadable = slot.is_reloadable || has_reloadable_arguments;
  if (!is_reloadable && variant.get_triton().scratch_bytes == 0) return variant;

  Record& record = records_.emplace_back(Record{commands.size() - 1, &variant, is_in_branch});
  if (slot.is_reloadable) {
    record.reloadable_slot = &slot;
  } else {
    record.launcher = slot.current;
  }
  if (!is_reloadable) return variant;
  record.launcher_id = slot.current->get_unique_id();
  record.has_reloadable_arguments = has_reloadable_arguments;
  record.launch = launch;
  record.first_argument = saved_arguments_.size();
  record.argument_count = arguments.size();
  for (const Argument& argument : arguments) {
    const ArenaRange value = saved_values_.allocate(get_value_bytes(argument));
    if (value.size_bytes != 0) std::memcpy(saved_values_[value].data(), argument.value, value.size_bytes);
    saved_arguments_.push_back({value, argument.resource != nullptr ? *argument.resource : nullptr, argument.type});
  }
  return variant;
}

void TritonLaunches::rebind_handles(std::span<Command> commands, Arena& arena, SharedReloadLock& reload_lock) {
  std::vector<Argument> arguments;
  for (Record& record : records_) {
    const LoadedKernel& launcher = record.launcher ? *record.launcher : *record.reloadable_slot->current;
    if (!record.has_reloadable_arguments && (record.launcher || launcher.get_unique_id() == record.launcher_id))
      continue;
    arguments.clear();
    for (const auto& [value, resource, type] :
         std::span(saved_arguments_).subspan(record.first_argument, record.argument_count)) {
      arguments.push_back(
          {value.size_bytes != 0 ? saved_values_[value].data() : nullptr, resource ? &resource : nullptr, type});
    }
    LaunchCommand command{};
    record.variant = &bind_triton_launch(launcher, record.launch, arguments, arena, reload_lock, command);
    record.launcher_id = launcher.get_unique_id();
    commands[record.command_index] = command;
  }
}

std::size_t TritonLaunches::plan_scratch(std::span<const Command> commands) {
  const auto get_scratch_bytes = [&](const Record& record) {
    return record.variant->get_scratch_bytes(std::get<LaunchCommand>(commands[record.command_index]).launch);
  };
  const bool has_dependent_launch = std::ranges::any_of(commands, [](const Command& command) {
    const auto* launch = std::get_if<LaunchCommand>(&command);
    return launch != nullptr && launch->launch.attributes.is_dependent != 0;
  });
  const auto may_overlap = [&](const Record& record) { return record.is_in_branch || has_dependent_launch; };
  std::size_t total_bytes = 0;
  for (Record& record : records_) {
    record.scratch_offset = 0;
    if (!may_overlap(record)) total_bytes = std::max(total_bytes, get_scratch_bytes(record));
  }
  for (Record& record : records_) {
    if (may_overlap(record))
      record.scratch_offset = std::exchange(total_bytes, total_bytes + get_scratch_bytes(record));
  }
  return total_bytes;
}

void TritonLaunches::write_scratch_addresses(CUdeviceptr address, std::span<const Command> commands,
                                             Arena& arena) const {
  for (const Record& record : records_) {
    if (record.variant->get_triton().scratch_bytes == 0) continue;
    const ArenaRange parameters = std::get<LaunchCommand>(commands[record.command_index]).parameters;
    record.variant->write_scratch_address(address + record.scratch_offset, arena[parameters].data());
  }
}

void TritonLaunches::retain_in_capture(const StreamScope& stream) const {
  for (const Record& record : records_) stream.retain_if_capturing(record.variant->get_kernel());
}

void TritonLaunches::truncate(std::size_t command_count) {
  while (!records_.empty() && records_.back().command_index >= command_count) records_.pop_back();
}

void TritonLaunches::clear() noexcept {
  records_.clear();
  saved_arguments_.clear();
  saved_values_.clear();
}

}  // namespace cumod::detail
