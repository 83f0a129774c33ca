#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace cumod::detail {

/// Sorted, disjoint address ranges.
class RangeSet {
 public:
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
  };

  bool overlaps(Range range) const {
    const auto next = find_first_ending_after(range.begin);
    return next != ranges_.end() && next->begin < range.end;
  }
  bool contains(Range range) const {
    const auto next = find_first_ending_after(range.begin);
    return next != ranges_.end() && next->begin <= range.begin && range.end <= next->end;
  }
  void insert(Range range) {
    const auto first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
    const auto last = std::ranges::upper_bound(ranges_, range.end, {}, &Range::begin);
    if (first != last) range = {std::min(range.begin, first->begin), std::max(range.end, std::prev(last)->end)};
    ranges_.insert(ranges_.erase(first, last), range);
  }

 private:
  std::vector<Range>::const_iterator find_first_ending_after(std::uint64_t address) const {
    return std::ranges::upper_bound(ranges_, address, {}, &Range::end);
  }

  std::vector<Range> ranges_;
};

}  // namespace cumod::detail
