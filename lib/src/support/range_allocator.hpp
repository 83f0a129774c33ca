#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace cumod::detail {

/// A best-fit allocator of address ranges that coalesces adjacent free ranges of one segment. Not thread-safe.
class RangeAllocator {
 public:
  using Address = std::uintptr_t;

  /// Makes the segment of `size_bytes` at `address` available.
  void add_segment(Address address, std::size_t size_bytes);

  /// Removes one segment that has no allocation and returns its address, if there is such a segment.
  std::optional<Address> remove_free_segment();

  std::optional<Address> allocate(std::size_t size_bytes);
  void deallocate(Address address, std::size_t size_bytes);

  std::size_t get_capacity_bytes() const { return capacity_bytes_; }

 private:
  using Ranges = std::map<Address, std::size_t>;

  void insert_free_range(Address address, std::size_t size_bytes);
  void erase_free_range(Ranges::iterator range);

  Ranges segments_;
  Ranges free_by_address_;
  std::set<std::pair<std::size_t, Address>> free_by_size_;
  std::size_t capacity_bytes_ = 0;
};

}  // namespace cumod::detail
