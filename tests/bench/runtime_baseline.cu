#include <stdexcept>

#include "../../modules/tests/sequence.cu"
#include "runtime_baseline.hpp"

namespace runtime_baseline {
namespace {

#define DEVICE_SYMBOL(number) device_##number,
#define CONSTANT_SYMBOL(number) constant_##number,
const void* const symbols[2][64] = {{REPEAT_64(DEVICE_SYMBOL)}, {REPEAT_64(CONSTANT_SYMBOL)}};

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

}  // namespace

void write_async(bool constant, int number, const void* from, std::size_t size_bytes, CUstream stream) {
  check(cudaMemcpyToSymbolAsync(symbols[constant][number], from, size_bytes, 0, cudaMemcpyHostToDevice, stream));
}

void read(bool constant, int number, void* into, std::size_t size_bytes) {
  check(cudaMemcpyFromSymbol(into, symbols[constant][number], size_bytes));
}

void copy_async(void* to, const void* from, std::size_t size_bytes, bool is_upload, CUstream stream) {
  check(cudaMemcpyAsync(to, from, size_bytes, is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, stream));
}

void launch_hash_words(CUdeviceptr state, CUstream stream) {
  static const void* const word = [] {
    void* address = nullptr;
    check(cudaGetSymbolAddress(&address, device_00));
    return address;
  }();
  hash_words<<<1, 1, 0, stream>>>(reinterpret_cast<unsigned*>(state), static_cast<const unsigned*>(word));
}

}  // namespace runtime_baseline
