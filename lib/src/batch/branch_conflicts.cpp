#include "batch/branch_conflicts.hpp"

#include "support/text.hpp"

namespace cumod::detail {
namespace {

struct BranchAccess {
  MemoryRange range;
  std::size_t branch_index;
  bool is_write;

  CUdeviceptr get_begin() const { return range.get_address(); }
  CUdeviceptr get_end() const { return range.get_address() + range.size_bytes; }
};

std::optional<MemoryRange> find_source(const Command& command) {
  return visit_variant(
      command, [](const ConditionalCommand& conditional) { return std::optional(conditional.condition); },
      [](const auto& other) -> std::optional<MemoryRange> {
        if constexpr (requires { other.source; }) return other.source;
        return std::nullopt;
      });
}

std::vector<BranchAccess> list_accesses(std::span<const Command> branches) {
  std::vector<BranchAccess> accesses;
  std::size_t branch_index = 0;
  for_each_outermost(branches, [&](const Command& branch) {
    for (const Command& command : get_body(branch)) {
      if (const auto range = find_destination(command)) accesses.push_back({*range, branch_index, true});
      if (const auto range = find_source(command)) accesses.push_back({*range, branch_index, false});
    }
    ++branch_index;
  });
  std::erase_if(accesses, [](const BranchAccess& access) { return access.range.size_bytes == 0; });
  return accesses;
}

[[noreturn]] void throw_conflict(const BranchAccess& write, const BranchAccess& other) {
  const CUdeviceptr begin = std::max(write.get_begin(), other.get_begin());
  const Resource& resource = *write.range.get_resource();
  throw_error(ErrorCode::invalid_argument,
              "run_concurrently: branch {} writes {} at offset {} of {}, which branch {} {}. Use disjoint ranges, or "
              "record one of the accesses outside run_concurrently.",
              write.branch_index, pluralize(std::min(write.get_end(), other.get_end()) - begin, "byte"),
              begin - resource.value, resource.describe(), other.branch_index,
              other.is_write ? "also writes" : "reads");
}

}  // namespace

void check_branch_conflicts(std::span<const Command> branches) {
  std::vector<BranchAccess> accesses = list_accesses(branches);
  std::ranges::stable_sort(accesses, {}, &BranchAccess::get_begin);
  // The earlier accesses that may extend to the current address.
  std::vector<BranchAccess> open_writes;
  std::vector<BranchAccess> open_reads;
  for (const BranchAccess& access : accesses) {
    const auto find_conflict = [&](std::vector<BranchAccess>& open) -> const BranchAccess* {
      std::erase_if(open, [&](const BranchAccess& earlier) { return earlier.get_end() <= access.get_begin(); });
      const auto found = std::ranges::find_if(
          open, [&](const BranchAccess& earlier) { return earlier.branch_index != access.branch_index; });
      return found != open.end() ? &*found : nullptr;
    };
    if (const BranchAccess* write = find_conflict(open_writes)) throw_conflict(*write, access);
    if (const BranchAccess* read = access.is_write ? find_conflict(open_reads) : nullptr) throw_conflict(access, *read);
    (access.is_write ? open_writes : open_reads).push_back(access);
  }
}

}  // namespace cumod::detail
