// The kernels with which a batch writes, reads, copies and fills memory, and tests conditions.
#include "transfer.hpp"

// CUDA 12 also builds for GPUs before sm_70, whose threads have to copy a parameter to take its address.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

using namespace cumod::detail;

namespace {

template <unsigned Bytes>
struct alignas(16) Parameter {
  unsigned char bytes[Bytes];
};

__device__ std::uint64_t get_thread_index() { return std::uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ std::uint64_t get_grid_stride() { return std::uint64_t{gridDim.x} * blockDim.x; }

/// Copies whole words where the addresses, which are equal modulo the word size, allow it.
template <class Word>
__device__ void copy_words(unsigned char* destination, const unsigned char* source, std::uint64_t size,
                           std::uint64_t first, std::uint64_t stride) {
  const std::uint64_t bytes_to_boundary = -reinterpret_cast<std::uint64_t>(destination) % sizeof(Word);
  const std::uint64_t head = bytes_to_boundary < size ? bytes_to_boundary : size;
  const std::uint64_t word_count = (size - head) / sizeof(Word);
  const std::uint64_t tail = head + word_count * sizeof(Word);
  for (std::uint64_t index = first; index < word_count; index += stride) {
    reinterpret_cast<Word*>(destination + head)[index] = reinterpret_cast<const Word*>(source + head)[index];
  }
  if (first < head) destination[first] = source[first];
  if (tail + first < size) destination[tail + first] = source[tail + first];
}

/// Copies with `stride` threads, at least 16, of which this is number `first`.
__device__ void copy_bytes(unsigned char* destination, const unsigned char* source, std::uint64_t size,
                           std::uint64_t first, std::uint64_t stride) {
  const auto misalignment = reinterpret_cast<std::uint64_t>(destination) ^ reinterpret_cast<std::uint64_t>(source);
  if (misalignment % sizeof(uint4) == 0) {
    copy_words<uint4>(destination, source, size, first, stride);
  } else if (misalignment % sizeof(unsigned) == 0) {
    copy_words<unsigned>(destination, source, size, first, stride);
  } else {
    copy_words<unsigned char>(destination, source, size, first, stride);
  }
}

/// Each row of the grid executes one descriptor.
__device__ void execute_descriptor(const unsigned char* parameter) {
  const CopyDescriptor descriptor = reinterpret_cast<const CopyDescriptor*>(parameter)[blockIdx.y];
  const unsigned char* source = (descriptor.source & inline_payload_flag) != 0
                                    ? parameter + (descriptor.source & ~inline_payload_flag)
                                    : reinterpret_cast<const unsigned char*>(descriptor.source);
  copy_bytes(reinterpret_cast<unsigned char*>(descriptor.destination), source, descriptor.size_bytes,
             get_thread_index(), get_grid_stride());
}

}  // namespace

extern "C" {

__global__ void __cumod_copy_0(const GRID_CONSTANT Parameter<copy_parameter_sizes[0]> parameter) {
  execute_descriptor(parameter.bytes);
}
__global__ void __cumod_copy_1(const GRID_CONSTANT Parameter<copy_parameter_sizes[1]> parameter) {
  execute_descriptor(parameter.bytes);
}
__global__ void __cumod_copy_2(const GRID_CONSTANT Parameter<copy_parameter_sizes[2]> parameter) {
  execute_descriptor(parameter.bytes);
}

/// Each warp executes one copy at a time.
__global__ void __launch_bounds__(1024) __cumod_gather(const GRID_CONSTANT GatherDescriptor gather) {
  for (unsigned index = threadIdx.x / warpSize; index < gather.copy_count; index += blockDim.x / warpSize) {
    const CopyDescriptor copy = gather.copies[index];
    copy_bytes(reinterpret_cast<unsigned char*>(copy.destination), reinterpret_cast<const unsigned char*>(copy.source),
               copy.size_bytes, threadIdx.x % warpSize, warpSize);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence_system();
  *reinterpret_cast<volatile unsigned*>(gather.completion_flag) = 1;
}

__global__ void __cumod_test_condition(const ConditionDescriptor test) {
  cudaGraphSetConditional(test.handle, test.evaluate());
}

__global__ void __cumod_fill(const GRID_CONSTANT FillDescriptor fill) {
  constexpr std::uint64_t width = sizeof(uint4);
  const uint4 word = *reinterpret_cast<const uint4*>(fill.pattern);
  const std::uint64_t end = fill.destination + fill.size_bytes;
  for (std::uint64_t address = fill.destination / width * width + get_thread_index() * width; address < end;
       address += get_grid_stride() * width) {
    if (address >= fill.destination && address + width <= end) {
      *reinterpret_cast<uint4*>(address) = word;
      continue;
    }
    for (std::uint64_t byte = 0; byte < width; ++byte) {
      if (address + byte >= fill.destination && address + byte < end)
        reinterpret_cast<unsigned char*>(address)[byte] = fill.pattern[byte];
    }
  }
}
}
