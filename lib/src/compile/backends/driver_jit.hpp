#pragma once

#include <cuda.h>

#include <string>
#include <vector>

#include <cumod/compile.hpp>

namespace cumod::detail {

/// The options for the driver's compiler and linker, with a buffer for the error log.
class JitOptions {
 public:
  explicit JitOptions(const CompileOptions& options);
  JitOptions(const JitOptions&) = delete;
  JitOptions& operator=(const JitOptions&) = delete;

  unsigned get_count() const { return static_cast<unsigned>(keys_.size()); }
  CUjit_option* get_keys() { return keys_.data(); }
  void** get_values() { return values_.data(); }
  std::string_view get_log() const { return std::string_view(log_).substr(0, log_.find('\0')); }

 private:
  void add(CUjit_option key, std::uintptr_t value);

  std::string log_;
  std::vector<CUjit_option> keys_;
  std::vector<void*> values_;
};

}  // namespace cumod::detail
