#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "memory/resource.hpp"

namespace cumod::detail {

/// The device addresses of a set of variables.
class AddressRanges {
 public:
  void add(CUdeviceptr start, std::size_t size_bytes) {
    ends_[start] = std::max<CUdeviceptr>(ends_[start], start + size_bytes);
    min_address_ = std::min(min_address_, start);
    max_address_ = std::max<CUdeviceptr>(max_address_, start + size_bytes);
  }

  bool contains(CUdeviceptr address) const {
    return address >= min_address_ && address < max_address_ && address < std::prev(ends_.upper_bound(address))->second;
  }

  CUdeviceptr get_min_address() const { return min_address_; }
  /// Returns the address one past the end of the last variable.
  CUdeviceptr get_max_address() const { return max_address_; }

 private:
  std::map<CUdeviceptr, CUdeviceptr> ends_;  ///< By start address.
  CUdeviceptr min_address_ = ~CUdeviceptr{0};
  CUdeviceptr max_address_ = 0;
};

/// Calls `visit` with each value from `min_address` to `max_address`, inclusive, that `bytes` holds at any byte offset,
/// as in a packed struct. Stops and returns true when `visit` returns true.
bool find_pointer(ByteSpan bytes, CUdeviceptr min_address, CUdeviceptr max_address,
                  const std::function<bool(CUdeviceptr)>& visit);

/// Does the same for `memory`, which it reads on `stream`.
bool find_pointer(const Resource& memory, CUstream stream, CUdeviceptr min_address, CUdeviceptr max_address,
                  const std::function<bool(CUdeviceptr)>& visit);

}  // namespace cumod::detail
