#pragma once

#include <cuda.h>

#include <cstddef>

/// modules/tests/sequence.cu as a program that uses the CUDA runtime has it. Globals are named by their number.
namespace runtime_baseline {

void write_async(bool constant, int number, const void* from, std::size_t size_bytes, CUstream stream);
void read(bool constant, int number, void* into, std::size_t size_bytes);
void copy_async(void* to, const void* from, std::size_t size_bytes, bool is_upload, CUstream stream);
void launch_hash_words(CUdeviceptr state, CUstream stream);

}  // namespace runtime_baseline
