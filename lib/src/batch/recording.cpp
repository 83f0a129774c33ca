#include "batch/recording.hpp"

#include <cstring>

#include "batch/branch_conflicts.hpp"
#include "memory/buffers.hpp"
#include "memory/memory_pools.hpp"
#include "memory/transfer.hpp"
#include "support/parallel_copy.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {

template <class T>
inline void Recording::retain(const std::shared_ptr<T>& object, const void* owner,
                              std::vector<std::shared_ptr<T>>& retained) {
  const void*& recent =
      recently_retained_[std::bit_cast<std::uintptr_t>(owner) / alignof(std::max_align_t) % recently_retained_.size()];
  if (recent == owner) return;
  retained.push_back(object);
  recent = owner;
}

inline void Recording::retain(const SlotPointer& slot) {
  retain(slot, slot.get(), resources_);
  has_reloadable_handles_ |= slot->is_reloadable;
}

inline void Recording::retain_kernel(const std::shared_ptr<KernelSlot>& slot,
                                     const std::shared_ptr<const LoadedKernel>& kernel) {
  if (slot->is_reloadable) {
    retain(slot, slot.get(), reloadable_kernels_);
    has_reloadable_handles_ = true;
  } else {
    retain(kernel, &kernel->get_module(), kernels_);
  }
}

template <class Describe>
inline void Recording::check_context(const ContextState& owner, Describe describe) const {
  if (&owner == context_.get()) return;
  owner.check_alive();
  if (owner.is_same_context(*context_)) return;
  throw_error(ErrorCode::wrong_context, "{} belongs to {}, but the batch is for {}.", describe(), owner.get_name(),
              context_->get_name());
}

void Recording::add_launch(const std::shared_ptr<KernelSlot>& slot, const Launch& launch,
                           std::span<const Argument> arguments) {
  SharedReloadLock reload_lock;
  const LoadedKernel& kernel = *slot->get(reload_lock);
  check_context(kernel.get_context(), [&] { return kernel.get_label().get_text(); });
  if (launch.stream.native() != nullptr) {
    throw_kernel_error(kernel.get_limits(), ErrorCode::invalid_argument,
                       "Launch::stream must not be set in a batch. Pass the stream to submit().");
  }
  if (kernel.find_triton_launcher() != nullptr) [[unlikely]] {
    return add_triton_launch(slot, launch, arguments, reload_lock);
  }
  const std::vector<ParameterInfo>& layout = kernel.get_info().parameters;
  const ArenaRange parameters = arena_.allocate(layout.empty() ? 0 : layout.back().offset + layout.back().size);
  std::byte* const values = arena_[parameters].data();
  kernel.bind_arguments(arguments, reload_lock, [&](std::size_t index, const void* value, const auto resource) {
    const ParameterInfo& parameter = layout[index];
    copy_value(values + parameter.offset, value, parameter.size);
    if constexpr (!std::is_null_pointer_v<decltype(resource)>) {
      retain(*resource);
      if ((*resource)->is_reloadable)
        reloadable_arguments_.push_back({{parameters.offset + parameter.offset, parameter.size}, resource->get()});
    }
  });
  retain_kernel(slot, slot->current);
  auto& command = emplace_alternative<LaunchCommand>(commands_);
  command.kernel = &kernel;
  command.parameters = parameters;
  try {
    kernel.prepare_launch(launch, command.launch);
    if (slot->is_reloadable)
      reloadable_launches_.push_back({commands_.size() - 1, slot.get(), kernel.get_unique_id(), launch});
    kernel.record_high_water_marks(command.launch);
  } catch (...) {
    commands_.pop_back();
    throw;
  }
}

void Recording::add_triton_launch(const std::shared_ptr<KernelSlot>& slot, const Launch& launch,
                                  std::span<const Argument> arguments, SharedReloadLock& reload_lock) {
  if (TritonLauncher::has_empty_grid(launch)) return;
  const bool is_in_branch = body_depth_ > conditional_depth_;
  const LoadedVariant& variant =
      triton_launches_.add_launch(*slot, launch, arguments, is_in_branch, commands_, arena_, reload_lock);
  retain_kernel(slot, variant.get_kernel());
  for (const Argument& argument : arguments) {
    if (argument.resource != nullptr) retain(*argument.resource);
  }
}

void Recording::allocate_triton_scratch(StreamRef stream) {
  if (triton_launches_.is_empty()) return;
  if (const std::size_t size_bytes = triton_launches_.plan_scratch(commands_); size_bytes != 0)
    triton_launches_.write_scratch_addresses(allocate_device_memory(size_bytes, stream), commands_, arena_);
}

inline const Resource& Recording::validate_and_retain(const SlotPointer& slot, MemoryAccess access,
                                                      SharedReloadLock& reload_lock) {
  const Resource& resource = *slot->get(reload_lock);
  if (!resource.is_accessible_from(*context_) ||
      (access == MemoryAccess::write && resource.is_in_space(Space::constant) &&
       !resource.context->is_same_context(*context_))) {
    resource.context->check_alive();
    throw_error(ErrorCode::wrong_context, "A batch for {} cannot access {}, which belongs to {}.", context_->get_name(),
                resource.describe(), resource.context->get_name());
  }
  if (access == MemoryAccess::write) resource.check_writable();
  retain(slot);
  return resource;
}

/// Checks the bounds of `elements` now, and again at submission if a reload can change them.
inline MemoryRange Recording::resolve_range(const ResourceSlot& slot, const ElementRange& elements) {
  const std::size_t offset = slot.current->check_bounds(elements);
  if (slot.is_reloadable) reloadable_ranges_.push_back({&slot, elements});
  return {&slot, offset, elements.count * elements.element_bytes};
}

void Recording::add_write(const SlotPointer& destination, const void* values, const ElementRange& elements) {
  SharedReloadLock reload_lock;
  validate_and_retain(destination, MemoryAccess::write, reload_lock);
  const MemoryRange range = resolve_range(*destination, elements);
  if (range.size_bytes == 0) return;
  if (range.size_bytes > max_kernel_transfer_bytes)
    return add_large_write(range, {static_cast<const std::byte*>(values), range.size_bytes});
  const ArenaRange value = arena_.allocate(range.size_bytes);
  copy_value(arena_[value].data(), values, range.size_bytes);
  emplace_alternative<WriteCommand>(commands_) = {range, value};
}

void Recording::add_large_write(const MemoryRange& destination, ByteSpan value) {
  if (std::byte* const pinned = lease_pinned_memory(value.size())) {
    parallel_copy(pinned, value);
    commands_.emplace_back(LargeWriteCommand{destination, pinned, true});
    return;
  }
  const Bytes& pageable = pageable_values_.emplace_back(
      Bytes::allocate_filled(value.size(), [&](std::span<std::byte> copy) { parallel_copy(copy.data(), value); }));
  commands_.emplace_back(LargeWriteCommand{destination, pageable.get_view().data(), false});
}

PendingBytes Recording::add_read(const SlotPointer& source, const ElementRange& elements) {
  SharedReloadLock reload_lock;
  const Resource& resource = validate_and_retain(source, MemoryAccess::read, reload_lock);
  if (conditional_depth_ != 0) {
    throw_error(ErrorCode::invalid_argument,
                "Cannot read {} inside repeat_while or run_if, whose body may execute any number of times. Record the "
                "read after it, or copy the value to a buffer.",
                resource.describe());
  }
  const MemoryRange range = resolve_range(*source, elements);
  const std::size_t result_offset = get_results().reserve_read(range.size_bytes, range.get_address());
  emplace_alternative<ReadCommand>(commands_) = {range, result_offset};
  return {results_, result_offset, range.size_bytes};
}

void Recording::add_copy(const SlotPointer& destination, const SlotPointer& source) {
  SharedReloadLock reload_lock;
  const Resource& resource = validate_and_retain(destination, MemoryAccess::write, reload_lock);
  check_copy(resource, validate_and_retain(source, MemoryAccess::read, reload_lock));
  const ElementRange all_bytes{0, resource.size_bytes, 1, true};
  commands_.emplace_back(CopyCommand{resolve_range(*destination, all_bytes), resolve_range(*source, all_bytes)});
}

void Recording::add_fill(const SlotPointer& destination, ByteSpan pattern) {
  SharedReloadLock reload_lock;
  const Resource& resource = validate_and_retain(destination, MemoryAccess::write, reload_lock);
  resource.check_bounds({0, resource.size_bytes / pattern.size(), pattern.size(), true});
  const ArenaRange stored_pattern = arena_.allocate(pattern.size());
  std::ranges::copy(pattern, arena_[stored_pattern].begin());
  commands_.emplace_back(FillCommand{destination.get(), stored_pattern});
}

void Recording::add_graph(const std::shared_ptr<const CapturedGraph>& graph) {
  check_context(graph->get_context(), [] { return "The graph"; });
  other_objects_.push_back(graph);
  commands_.emplace_back(GraphCommand{graph.get()});
}

template <class Header, class RecordBody>
void Recording::add_nested(const Header& header, RecordBody record_body) {
  const std::size_t index = commands_.size();
  bool is_recorded = false;
  ++body_depth_;
  const ScopeExit end_body([&, branch_count = branch_count_, launch_count = reloadable_launches_.size(),
                            range_count = reloadable_ranges_.size(),
                            result_bytes = results_ ? results_->get_reserved_bytes() : 0] {
    --body_depth_;
    if (is_recorded) return;
    commands_.erase(commands_.begin() + static_cast<std::ptrdiff_t>(index), commands_.end());
    branch_count_ = branch_count;
    reloadable_launches_.resize(launch_count);
    reloadable_ranges_.resize(range_count);
    triton_launches_.truncate(index);
    if (results_) results_->discard_from(result_bytes);
  });
  commands_.emplace_back(header);
  record_body(index);
  std::get<Header>(commands_[index]).body_size = commands_.size() - index - 1;
  is_recorded = true;
}

PendingBytes Recording::add_conditional(const SlotPointer& condition, std::optional<std::int64_t> max_pass_count,
                                        const std::function<void()>& record_body) {
  if (max_pass_count.value_or(0) < 0)
    throw_error(ErrorCode::invalid_argument, "repeat_while: max_iterations is {}, but must not be negative.",
                *max_pass_count);
  if (max_pass_count) ++loop_count_;
  std::size_t result_offset = 0;
  add_nested(ConditionalCommand{}, [&](std::size_t index) {
    {  // The body may refresh a registry, so it runs without the reload lock.
      SharedReloadLock reload_lock;
      const Resource& resource = validate_and_retain(condition, MemoryAccess::read, reload_lock);
      if (resource.size_bytes != sizeof(int) || resource.value % alignof(int) != 0) {
        throw_error(ErrorCode::invalid_argument,
                    "The condition must be one aligned int, but is {}. Use slice(index, 1) to select an element.",
                    resource.describe());
      }
      result_offset = get_results().reserve_pass_count();
      commands_[index] = ConditionalCommand{resolve_range(*condition, {0, 1, sizeof(int), true}),
                                            max_pass_count.value_or(1), max_pass_count.has_value(), result_offset};
    }
    ++conditional_depth_;
    const ScopeExit leave_conditional([&] { --conditional_depth_; });
    record_body();
  });
  return {results_, result_offset, sizeof(std::int64_t)};
}

void Recording::add_fork(std::size_t branch_count, const std::function<void(std::size_t)>& record_branch) {
  add_nested(ForkCommand{}, [&](std::size_t index) {
    for (std::size_t branch_index = 0; branch_index < branch_count; ++branch_index) {
      ++branch_count_;
      add_nested(BranchCommand{}, [&](std::size_t) { record_branch(branch_index); });
    }
    SharedReloadLock reload_lock;
    if (has_reloadable_handles_) reload_lock.lock();
    check_branch_conflicts(get_commands().subspan(index + 1));
  });
}

void Recording::check_not_in_body(const char* function) const {
  if (body_depth_ == 0) return;
  throw_error(ErrorCode::invalid_argument,
              "Batch::{} cannot be called while the body of repeat_while, run_if or run_concurrently is recorded.",
              function);
}

BatchResults& Recording::get_results() {
  if (!results_) results_ = std::make_shared<BatchResults>(context_);
  return *results_;
}

CUdeviceptr Recording::allocate_device_memory(std::size_t size_bytes, StreamRef stream) {
  const ResourcePointer buffer = create_device_buffer(context_, size_bytes, stream);
  other_objects_.push_back(buffer);
  return buffer->value;
}

std::byte* Recording::lease_pinned_memory(std::size_t size_bytes) {
  context_->check_alive();
  auto lease = get_staging_pool(*context_).acquire(size_bytes, StagingPool::Duration::unbounded);
  return lease ? leases_.emplace_back(std::move(*lease)).data() : nullptr;
}

void Recording::rebind_handles(SharedReloadLock& reload_lock) {
  if (!has_reloadable_handles_) return;
  reload_lock.lock();
  for (const auto& [slot, elements] : reloadable_ranges_) slot->current->check_bounds(elements);
  for (const auto& [value, slot] : reloadable_arguments_)
    std::memcpy(arena_[value].data(), &slot->current->value, sizeof(CUdeviceptr));
  for (auto& [command_index, slot, validated_kernel_id, launch] : reloadable_launches_) {
    auto& command = std::get<LaunchCommand>(commands_[command_index]);
    const LoadedKernel& kernel = *slot->current;
    command.kernel = &kernel;
    if (kernel.get_unique_id() != validated_kernel_id) kernel.prepare_launch(launch, command.launch = {});
    validated_kernel_id = kernel.get_unique_id();
  }
  triton_launches_.rebind_handles(commands_, arena_, reload_lock);
}

void Recording::retain_in_capture(const StreamScope& stream) {
  // Outside a body, a captured write has its own copy of the value.
  if (!leases_.empty() && std::ranges::any_of(commands_, get_body_size<Command>)) {
    using OwnedLeases = std::pair<std::shared_ptr<ContextState>, std::vector<StagingLease>>;
    const auto owned = std::make_shared<OwnedLeases>(context_, std::vector<StagingLease>());
    other_objects_.push_back(owned);
    owned->second.swap(leases_);
  }
  for (const auto& object : other_objects_) stream.retain_if_capturing(object);
  for (const auto& kernel : kernels_) stream.retain_if_capturing(kernel);
  for (const auto& slot : reloadable_kernels_) stream.retain_if_capturing(slot->current);
  triton_launches_.retain_in_capture(stream);
  for (const auto& slot : resources_) stream.retain_if_capturing(slot->current);
}

void Recording::clear() noexcept {
  commands_.clear();
  arena_.clear();
  pageable_values_.clear();
  branch_count_ = 0;
  loop_count_ = 0;
  leases_.clear();
  other_objects_.clear();
  results_.reset();
  kernels_.clear();
  reloadable_kernels_.clear();
  resources_.clear();
  recently_retained_.fill(nullptr);
  has_reloadable_handles_ = false;
  reloadable_launches_.clear();
  reloadable_arguments_.clear();
  reloadable_ranges_.clear();
  triton_launches_.clear();
}

}  // namespace cumod::detail
