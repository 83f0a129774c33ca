#pragma once

#include "kernel/loaded_kernel.hpp"
#include "symbols/triton_argument_types.hpp"

namespace cumod::detail {

/// One loaded variant of a Triton function. It translates Python's grid and arguments to those of its cubin.
/// Thread-safe. The resources among `arguments` must be accessible, and locked against reloads.
class LoadedVariant {
 public:
  /// Throws `does_not_fit` if the GPU has too little shared memory.
  explicit LoadedVariant(std::shared_ptr<const LoadedKernel> kernel);

  const std::shared_ptr<const LoadedKernel>& get_kernel() const { return kernel_; }
  const TritonKernel& get_triton() const { return triton_; }
  const TritonArgumentTypes& get_types() const { return types_; }
  std::size_t get_parameter_bytes() const { return parameter_bytes_; }

  /// Returns whether the types and values of `arguments` satisfy all assumptions of the code.
  bool accepts(std::span<const Argument> arguments) const;
  /// Returns the first assumption that `arguments` violate, as a sentence.
  std::string describe_mismatch(std::span<const Argument> arguments) const;

  /// Like `LoadedKernel::prepare_launch`, for a `launch` whose grid counts programs.
  void prepare_launch(const Launch& launch, ValidatedLaunch& validated) const;

  /// Writes the accepted `arguments` into `parameters` in the cubin's layout, with null scratch pointers. Throws
  /// `invalid_argument` for an invalid descriptor.
  void write_parameters(std::span<const Argument> arguments, std::byte* parameters) const;

  /// Returns the size of the memory that `write_scratch_address` needs, or 0. Throws `out_of_memory`.
  std::size_t get_scratch_bytes(const ValidatedLaunch& validated) const {
    return triton_.scratch_bytes == 0 ? 0 : compute_scratch_bytes(validated);
  }
  void write_scratch_address(CUdeviceptr address, std::byte* parameters) const;

 private:
  enum class Violation { none, type, not_one, not_none, is_none, range, divisibility, rank };

  Violation find_violation(std::size_t index, const Argument& argument) const;
  std::size_t compute_scratch_bytes(const ValidatedLaunch& validated) const;

  std::shared_ptr<const LoadedKernel> kernel_;
  const TritonKernel& triton_;
  TritonArgumentTypes types_;
  std::size_t parameter_bytes_;
};

}  // namespace cumod::detail
