#include "registry/address_ranges.hpp"

#include <cstring>

namespace cumod::detail {

bool find_pointer(ByteSpan bytes, CUdeviceptr min_address, CUdeviceptr max_address,
                  const std::function<bool(CUdeviceptr)>& visit) {
  for (std::size_t offset = 0; offset + sizeof(CUdeviceptr) <= bytes.size(); ++offset) {
    CUdeviceptr value = 0;
    std::memcpy(&value, &bytes[offset], sizeof value);
    if (value >= min_address && value <= max_address && visit(value)) return true;
  }
  return false;
}

bool find_pointer(const Resource& memory, CUstream stream, CUdeviceptr min_address, CUdeviceptr max_address,
                  const std::function<bool(CUdeviceptr)>& visit) {
  constexpr std::size_t chunk_bytes = 1 << 20;
  std::vector<std::byte> chunk;
  for (std::size_t start = 0; start + sizeof(CUdeviceptr) <= memory.size_bytes; start += chunk_bytes) {
    chunk.resize(std::min(chunk_bytes + sizeof(CUdeviceptr), memory.size_bytes - start));
    cuda().cuMemcpyDtoHAsync(chunk.data(), memory.value + start, chunk.size(), stream);
    cuda().cuStreamSynchronize(stream);
    if (find_pointer(chunk, min_address, max_address, visit)) return true;
  }
  return false;
}

}  // namespace cumod::detail
