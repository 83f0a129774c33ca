#include "support/range_allocator.hpp"

namespace cumod::detail {

void RangeAllocator::add_segment(Address address, std::size_t size_bytes) {
  segments_.emplace(address, size_bytes);
  capacity_bytes_ += size_bytes;
  insert_free_range(address, size_bytes);
}

std::optional<RangeAllocator::Address> RangeAllocator::remove_free_segment() {
  for (auto segment = segments_.begin(); segment != segments_.end(); ++segment) {
    const auto [address, size_bytes] = *segment;
    if (!free_by_size_.contains({size_bytes, address})) continue;
    erase_free_range(free_by_address_.find(address));
    segments_.erase(segment);
    capacity_bytes_ -= size_bytes;
    return address;
  }
  return std::nullopt;
}

std::optional<RangeAllocator::Address> RangeAllocator::allocate(std::size_t size_bytes) {
  const auto best_fit = free_by_size_.lower_bound({size_bytes, 0});
  if (best_fit == free_by_size_.end()) return std::nullopt;
  const auto [free_bytes, address] = *best_fit;
  if (free_bytes > size_bytes) insert_free_range(address + size_bytes, free_bytes - size_bytes);
  erase_free_range(free_by_address_.find(address));
  return address;
}

void RangeAllocator::deallocate(Address address, std::size_t size_bytes) {
  if (const auto next = free_by_address_.find(address + size_bytes);
      next != free_by_address_.end() && !segments_.contains(next->first)) {
    size_bytes += next->second;
    erase_free_range(next);
  }
  if (auto previous = free_by_address_.lower_bound(address);
      previous != free_by_address_.begin() && !segments_.contains(address)) {
    --previous;
    if (previous->first + previous->second == address) {
      address = previous->first;
      size_bytes += previous->second;
      erase_free_range(previous);
    }
  }
  insert_free_range(address, size_bytes);
}

void RangeAllocator::insert_free_range(Address address, std::size_t size_bytes) {
  free_by_address_.emplace(address, size_bytes);
  free_by_size_.emplace(size_bytes, address);
}

void RangeAllocator::erase_free_range(Ranges::iterator range) {
  free_by_size_.erase({range->second, range->first});
  free_by_address_.erase(range);
}

}  // namespace cumod::detail
