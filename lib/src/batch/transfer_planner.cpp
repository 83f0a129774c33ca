#include "batch/transfer_planner.hpp"

#include <cstring>

#include "memory/transfer.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t word_bytes = 16;
constexpr std::size_t max_parameter_bytes = copy_parameter_sizes[copy_kernel_count - 1];
constexpr std::size_t max_descriptor_count = max_parameter_bytes / sizeof(CopyDescriptor);

std::uint64_t to_device_address(const void* pinned) { return std::bit_cast<std::uintptr_t>(pinned); }

}  // namespace

std::size_t TransferPlanner::add_first_transfers(Commands commands, const Nesting& nesting) {
  const auto is_kernel_sized = [&](const MemoryRange& range) {
    return nesting.is_in_body || range.size_bytes <= max_kernel_transfer_bytes;
  };
  const auto is_write = [](const Command& command) { return std::holds_alternative<WriteCommand>(command); };
  const auto is_kernel_read = [&](const Command& command) {
    const auto* read = std::get_if<ReadCommand>(&command);
    return read != nullptr && is_kernel_sized(read->source);
  };
  const auto take_while = [&](auto predicate) {
    return Commands(commands.begin(), std::ranges::find_if_not(commands, predicate));
  };
  const Command& first = commands.front();
  Commands group = commands.first(1);
  lacks_staging_ = false;
  commits_.clear();
  bool is_planned = false;
  if (is_write(first)) {
    group = take_while(is_write);
    is_planned = try_add_writes(group, nesting);
  } else if (is_kernel_read(first)) {
    group = take_while(is_kernel_read);
    add_reads(group, !nesting.is_in_body && group.size() == commands.size());
    is_planned = true;
  } else if (const auto* write = std::get_if<LargeWriteCommand>(&first)) {
    is_planned = nesting.is_in_body && write->is_pinned &&
                 try_add_copy(write->destination, to_device_address(write->value), &first);
  } else if (const auto* copy = std::get_if<CopyCommand>(&first)) {
    is_planned = is_kernel_sized(copy->destination) &&
                 (nesting.is_in_body || copy->destination.find_constant_owner() == nullptr) &&
                 try_add_copy(copy->destination, copy->source.get_address(), &first);
  } else if (const auto* fill = std::get_if<FillCommand>(&first)) {
    is_planned = try_add_fill(first, *fill, nesting);
  }
  if (!is_planned) return add_direct(group);
  plan_.steps.insert(plan_.steps.end(), commits_.begin(), commits_.end());
  return group.size();
}

std::size_t TransferPlanner::add_direct(Commands transfers) {
  for (const Command& command : transfers) {
    const std::optional<MemoryRange> destination = find_destination(command);
    if (const NativeModule* owner = destination ? destination->find_constant_owner() : nullptr)
      plan_.constant_owners.push_back(owner);
    plan_.steps.emplace_back(DirectStep{&command});
  }
  return transfers.size();
}

bool TransferPlanner::try_add_copy(const MemoryRange& destination, CUdeviceptr source,
                                   const Command* equivalent_command) {
  descriptors_.assign(1, {stage_destination(CoalescedRange(destination)), source, destination.size_bytes});
  if (!lacks_staging_) add_copy_kernels({}, equivalent_command);
  return !lacks_staging_;
}

bool TransferPlanner::try_add_fill(const Command& command, const FillCommand& fill, const Nesting& nesting) {
  const MemoryRange destination = fill.get_destination_range();
  const ByteSpan pattern = find_shortest_period(recording_.get_arena()[fill.pattern]);
  if (destination.find_constant_owner() != nullptr || word_bytes % pattern.size() != 0)
    return nesting.is_in_body && try_add_doubling_fill(destination, pattern);
  FillDescriptor descriptor{{}, destination.get_address(), destination.size_bytes};
  for (std::size_t index = 0; index < word_bytes; ++index) {
    descriptor.pattern[(descriptor.destination + index) % word_bytes] =
        static_cast<unsigned char>(pattern[index % pattern.size()]);
  }
  const ArenaRange parameter = plan_.parameters.allocate(sizeof descriptor);
  std::memcpy(plan_.parameters[parameter].data(), &descriptor, sizeof descriptor);
  const bool is_memset = pattern.size() <= sizeof(std::uint32_t);
  add_transfer(resources_.transfer_kernels->fill, destination.size_bytes, 1, parameter, is_memset ? &command : nullptr);
  return true;
}

/// Writes a prefix of `destination`, and then doubles it with copies.
bool TransferPlanner::try_add_doubling_fill(const MemoryRange& destination, ByteSpan pattern) {
  const CUdeviceptr address = stage_destination(CoalescedRange(destination));
  const std::size_t size_bytes = destination.size_bytes;
  const std::size_t prefix_bytes = std::min(size_bytes, round_up(max_parameter_bytes / 2, pattern.size()));
  descriptors_.assign(1, {address, inline_payload_flag, prefix_bytes});
  const auto repeat_pattern = [&](std::byte* payload) {
    for (std::size_t index = 0; index < prefix_bytes; ++index) payload[index] = pattern[index % pattern.size()];
  };
  if (!try_add_payload_kernels(prefix_bytes, nullptr, repeat_pattern)) return false;
  for (std::size_t filled_bytes = prefix_bytes; filled_bytes < size_bytes; filled_bytes *= 2) {
    descriptors_.assign(1, {address + filled_bytes, address, std::min(filled_bytes, size_bytes - filled_bytes)});
    add_copy_kernels({}, nullptr);
  }
  return true;
}

void TransferPlanner::add_reads(Commands reads, bool ends_recording) {
  const BatchResults& results = *recording_.find_results();
  descriptors_.clear();
  descriptors_.reserve(reads.size());
  for (const Command& command : reads) {
    const auto& read = std::get<ReadCommand>(command);
    const CopyDescriptor next{to_device_address(results.get_data() + read.result_offset), read.source.get_address(),
                              read.source.size_bytes};
    CopyDescriptor* last = descriptors_.empty() ? nullptr : &descriptors_.back();
    if (last != nullptr && last->destination + last->size_bytes == next.destination &&
        last->source + last->size_bytes == next.source) {
      last->size_bytes += next.size_bytes;
    } else {
      descriptors_.emplace_back() = next;
    }
  }
  // A recording of one read may use a copy engine, and so need not wait for a free SM.
  if (ends_recording && recording_.get_commands().size() > 1 && descriptors_.size() <= max_gather_count &&
      results.get_reserved_bytes() <= max_polled_result_bytes) {
    return add_gather_kernel();
  }
  add_copy_kernels({}, reads.size() == 1 ? reads.data() : nullptr);
}

/// Appends the kernel that executes `descriptors_` and then sets the completion flag.
void TransferPlanner::add_gather_kernel() {
  constexpr std::size_t warp_threads = 32;
  constexpr std::size_t max_warp_count = 32;
  const std::array<std::uint64_t, 2> header{to_device_address(recording_.find_results()->get_completion_flag()),
                                            descriptors_.size()};
  static_assert(offsetof(GatherDescriptor, copies) == sizeof header);
  const std::size_t descriptor_bytes = std::span(descriptors_).size_bytes();
  const ArenaRange parameter{plan_.parameters.allocate(sizeof(GatherDescriptor)).offset,
                             sizeof header + descriptor_bytes};
  std::byte* const values = plan_.parameters[parameter].data();
  std::memcpy(values, header.data(), sizeof header);
  std::memcpy(values + sizeof header, descriptors_.data(), descriptor_bytes);
  ValidatedLaunch launch;
  launch.block[0] = static_cast<unsigned>(warp_threads * std::min(descriptors_.size(), max_warp_count));
  plan_.steps.emplace_back(TransferStep{resources_.transfer_kernels->gather, launch, parameter, nullptr});
}

bool TransferPlanner::try_add_writes(Commands writes, const Nesting& nesting) {
  const std::size_t payload_bytes = coalesce_ranges(writes);
  // Another branch, or any code while the application's graph runs, may write a gap.
  describe_writes(resources_.may_rewrite_gaps && !nesting.is_in_branch && !resources_.is_captured);
  return try_add_payload_kernels(payload_bytes, writes.size() == 1 ? writes.data() : nullptr,
                                 [&](std::byte* payload) { pack_payload(writes, payload); });
}

/// Appends the kernels that execute `descriptors_`, with a payload that `pack` writes.
template <class Pack>
bool TransferPlanner::try_add_payload_kernels(std::size_t payload_bytes, const Command* equivalent_command, Pack pack) {
  if (round_up(std::span(descriptors_).size_bytes(), word_bytes) + payload_bytes <= max_parameter_bytes) {
    if (lacks_staging_) return false;
    std::array<std::byte, max_parameter_bytes> payload;
    std::memset(payload.data(), 0, payload_bytes);
    pack(payload.data());
    add_copy_kernels({payload.data(), payload_bytes}, equivalent_command);
    return true;
  }
  std::byte* const payload = allocate_payload(payload_bytes);
  if (payload == nullptr || lacks_staging_) return false;
  pack(payload);
  for (CopyDescriptor& descriptor : descriptors_) {
    if ((descriptor.source & inline_payload_flag) != 0)
      descriptor.source = to_device_address(payload) + (descriptor.source & ~inline_payload_flag);
  }
  add_copy_kernels({}, nullptr);
  return true;
}

/// Returns null, and adds to `Plan::missing_memory`, if `payload_memory_` is exhausted.
std::byte* TransferPlanner::allocate_payload(std::size_t size_bytes) {
  size_bytes = round_up(size_bytes, word_bytes);
  if (size_bytes <= payload_memory_.size())
    return std::exchange(payload_memory_, payload_memory_.subspan(size_bytes)).data();
  plan_.missing_memory.payload_bytes += size_bytes;
  return nullptr;
}

/// Returns the address at which a kernel writes `range`. Kernels must not write constants, so for those it returns
/// staging memory and adds to `commits_`, or sets `lacks_staging_`.
CUdeviceptr TransferPlanner::stage_destination(const CoalescedRange& range) {
  const NativeModule* owner = range.constant_owner;
  const std::size_t size_bytes = range.end - range.begin;
  if (owner == nullptr || size_bytes == 0) return range.begin;
  CUdeviceptr staging = 0;
  if (resources_.is_captured) {
    staging = to_device_address(allocate_payload(size_bytes + word_bytes));
  } else if ((staging = owner->find_constant_staging()) == 0) {
    plan_.missing_memory.constant_staging_owners.push_back(owner);
  }
  lacks_staging_ |= staging == 0;
  staging += range.begin % (resources_.is_captured ? word_bytes : NativeModule::constant_bank_bytes);
  plan_.constant_owners.push_back(owner);
  commits_.push_back({owner, range.begin, staging, size_bytes, resources_.is_captured});
  return staging;
}

/// Fills `ranges_`, and returns the size of the payload, in which each range is aligned like its destination.
std::size_t TransferPlanner::coalesce_ranges(Commands writes) {
  ranges_.clear();
  ranges_.reserve(writes.size());
  for (const Command& write : writes) ranges_.emplace_back(std::get<WriteCommand>(write).destination);
  if (!std::ranges::is_sorted(ranges_, {}, &CoalescedRange::begin))
    std::ranges::sort(ranges_, {}, &CoalescedRange::begin);
  auto last = ranges_.begin();
  for (const CoalescedRange& range : std::span(ranges_).subspan(1)) {
    if (range.begin <= last->end && range.constant_owner == last->constant_owner) {
      last->end = std::max(last->end, range.end);
    } else {
      *++last = range;
    }
  }
  ranges_.erase(last + 1, ranges_.end());
  std::size_t payload_bytes = 0;
  for (CoalescedRange& range : ranges_) {
    const std::size_t size_bytes = range.end - range.begin;
    const std::size_t alignment = size_bytes > transfer_block_threads ? word_bytes : sizeof(std::uint32_t);
    range.payload_offset = payload_bytes + (range.begin - payload_bytes) % alignment;
    payload_bytes = range.payload_offset + size_bytes;
  }
  return payload_bytes;
}

/// Fills `descriptors_` and `commits_` from `ranges_`. With `may_rewrite_gaps`, one commit covers several ranges of a
/// constant bank and the old values between them, unless other code may write such a gap.
void TransferPlanner::describe_writes(bool may_rewrite_gaps) {
  descriptors_.clear();
  descriptors_.reserve(2 * ranges_.size());
  std::shared_ptr<const RangeSet> external_ranges;
  for (const CoalescedRange& range : ranges_) {
    CommitStep* const commit = commits_.empty() ? nullptr : &commits_.back();
    const bool is_same_bank = commit != nullptr && commit->module == range.constant_owner;
    if (!is_same_bank && range.constant_owner != nullptr)
      external_ranges = range.constant_owner->get_constant_bank().get_external_ranges();
    const CUdeviceptr gap = is_same_bank ? commit->destination + commit->size_bytes : 0;
    CUdeviceptr destination = 0;
    if (is_same_bank && may_rewrite_gaps && !(external_ranges && external_ranges->overlaps({gap, range.begin}))) {
      descriptors_.emplace_back() = {commit->source + commit->size_bytes, gap, range.begin - gap};
      plan_.rewrites_gaps = true;
      destination = commit->source + (range.begin - commit->destination);
      commit->size_bytes = range.end - commit->destination;
    } else {
      destination = stage_destination(range);
    }
    descriptors_.emplace_back() = {destination, inline_payload_flag | range.payload_offset, range.end - range.begin};
  }
}

/// Copies the values in command order, so that the last write to a byte takes effect.
void TransferPlanner::pack_payload(Commands writes, std::byte* payload) const {
  auto range = ranges_.begin();
  for (const Command& command : writes) {
    const auto& write = std::get<WriteCommand>(command);
    const CUdeviceptr address = write.destination.get_address();
    if (address >= range->end && range + 1 != ranges_.end()) ++range;  // Writes are usually in address order.
    if (address < range->begin || address >= range->end)
      range = std::ranges::upper_bound(ranges_, address, {}, &CoalescedRange::begin) - 1;
    std::ranges::copy(recording_.get_arena()[write.value], payload + range->payload_offset + (address - range->begin));
  }
}

/// Appends the kernels that execute `descriptors_`. With an `inline_payload`, both must fit one parameter.
void TransferPlanner::add_copy_kernels(ByteSpan inline_payload, const Command* equivalent_command) {
  for (std::span<CopyDescriptor> remaining = descriptors_; !remaining.empty();) {
    const std::span descriptors = remaining.first(std::min(remaining.size(), max_descriptor_count));
    remaining = remaining.subspan(descriptors.size());
    const std::size_t payload_offset = round_up(descriptors.size_bytes(), word_bytes);
    std::size_t max_size_bytes = 0;
    for (CopyDescriptor& descriptor : descriptors) {
      if ((descriptor.source & inline_payload_flag) != 0) descriptor.source += payload_offset;
      max_size_bytes = std::max<std::size_t>(max_size_bytes, descriptor.size_bytes);
    }
    const std::size_t used_bytes = payload_offset + inline_payload.size();
    const auto* parameter_bytes = std::ranges::lower_bound(copy_parameter_sizes, used_bytes);
    const ArenaRange parameter{plan_.parameters.allocate(*parameter_bytes).offset, used_bytes};
    std::byte* const values = plan_.parameters[parameter].data();
    std::memcpy(values, descriptors.data(), descriptors.size_bytes());
    std::ranges::copy(inline_payload, values + payload_offset);
    add_transfer(resources_.transfer_kernels->copy[static_cast<std::size_t>(parameter_bytes - copy_parameter_sizes)],
                 max_size_bytes, descriptors.size(), parameter, equivalent_command);
  }
}

/// Each of the grid's `row_count` rows transfers up to `max_size_bytes`.
void TransferPlanner::add_transfer(CUfunction function, std::size_t max_size_bytes, std::size_t row_count,
                                   ArenaRange parameter, const Command* equivalent_command) {
  constexpr std::size_t block_bytes = transfer_block_threads * word_bytes;
  constexpr std::size_t max_block_count = 4096;
  const std::size_t column_count =
      std::clamp<std::size_t>((max_size_bytes + block_bytes - 1) / block_bytes, 1, max_block_count / row_count);
  ValidatedLaunch launch;
  launch.grid = {static_cast<unsigned>(column_count), static_cast<unsigned>(row_count), 1};
  launch.block[0] = transfer_block_threads;
  plan_.steps.emplace_back(TransferStep{function, launch, parameter, equivalent_command});
}

}  // namespace cumod::detail
