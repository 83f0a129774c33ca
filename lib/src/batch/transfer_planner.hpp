#pragma once

#include <memory_resource>

#include "batch/planner.hpp"

namespace cumod::detail {

/// The calls whose bodies enclose a command.
struct Nesting {
  bool is_in_body = false;  ///< If set, every transfer becomes graph nodes, even where a direct call is faster.
  bool is_in_loop = false;
  bool is_in_branch = false;
};

/// The part of the planner that turns writes, reads, copies and fills into steps.
class TransferPlanner {
 public:
  using Commands = std::span<const Command>;

  TransferPlanner(const Recording& recording, const PlanResources& resources, Plan& plan)
      : recording_(recording), resources_(resources), payload_memory_(resources.payload_memory), plan_(plan) {}

  /// Appends the steps of the first command, a transfer, and of those that coalesce with it. Returns their number.
  std::size_t add_first_transfers(Commands commands, const Nesting& nesting);

  /// Appends a `DirectStep` for each of `transfers`. Returns their number.
  std::size_t add_direct(Commands transfers);

 private:
  /// Bytes that consecutive writes cover without a gap.
  struct CoalescedRange {
    explicit CoalescedRange(const MemoryRange& range)
        : begin(range.get_address()), end(begin + range.size_bytes), constant_owner(range.find_constant_owner()) {}

    CUdeviceptr begin;
    CUdeviceptr end;
    const NativeModule* constant_owner;
    std::size_t payload_offset = 0;
  };

  // These return false, and append no step, if the commands need direct calls.
  bool try_add_copy(const MemoryRange& destination, CUdeviceptr source, const Command* equivalent_command);
  bool try_add_fill(const Command& command, const FillCommand& fill, const Nesting& nesting);
  bool try_add_doubling_fill(const MemoryRange& destination, ByteSpan pattern);
  bool try_add_writes(Commands writes, const Nesting& nesting);
  template <class Pack>
  bool try_add_payload_kernels(std::size_t payload_bytes, const Command* equivalent_command, Pack pack);

  void add_reads(Commands reads, bool ends_recording);
  void add_gather_kernel();
  std::size_t coalesce_ranges(Commands writes);
  void describe_writes(bool may_rewrite_gaps);
  void pack_payload(Commands writes, std::byte* payload) const;
  CUdeviceptr stage_destination(const CoalescedRange& range);
  std::byte* allocate_payload(std::size_t size_bytes);
  void add_copy_kernels(ByteSpan inline_payload, const Command* equivalent_command);
  void add_transfer(CUfunction function, std::size_t max_size_bytes, std::size_t row_count, ArenaRange parameter,
                    const Command* equivalent_command);

  const Recording& recording_;
  const PlanResources& resources_;
  std::span<std::byte> payload_memory_;
  Plan& plan_;

  // The state of one group of commands. It is on the heap only for hundreds of them.
  bool lacks_staging_ = false;
  std::array<std::byte, 16 << 10> scratch_bytes_;
  std::pmr::monotonic_buffer_resource scratch_{scratch_bytes_.data(), scratch_bytes_.size()};
  std::pmr::vector<CoalescedRange> ranges_{&scratch_};
  std::pmr::vector<CopyDescriptor> descriptors_{&scratch_};
  std::pmr::vector<CommitStep> commits_{&scratch_};
};

}  // namespace cumod::detail
