#pragma once

#include <atomic>
#include <bit>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <cumod/argument.hpp>
#include <cumod/description.hpp>
#include <cumod/types.hpp>

namespace cumod::detail {

/// Like `describe_type`, and also names a `TensorDescriptor`.
std::string describe_argument_type(ArgumentType type);

/// The argument types that a kernel accepts. Thread-safe.
class Signature {
 public:
  /// `parameters` is empty, or has the type of each parameter of `kernel`. It must outlive the signature.
  explicit Signature(const KernelInfo& kernel, std::span<const VariableInfo> parameters = {});
  Signature(Signature&&) = default;

  /// Returns the demangled name and parameter types.
  const std::string& get_text() const { return text_; }
  std::size_t size() const { return checks_.size(); }

  /// Costs one comparison if `type` was also the last type that the parameter accepted.
  bool accepts(std::size_t index, ArgumentType type) const {
    return checks_[index].last_accepted.load(std::memory_order_relaxed) == std::bit_cast<std::uint64_t>(type) ||
           check_argument(index, type);
  }

  /// Returns why `types` do not match the parameters, or an empty string if they do. The text follows the kernel's
  /// name.
  std::string describe_mismatch(std::span<const ArgumentType> types) const;
  std::string describe_count_mismatch(std::size_t argument_count) const;
  /// Returns a phrase such as "argument 2 (gain)".
  std::string describe_argument(std::size_t index) const;

  /// Returns the number of parameters whose type equals that in `types`, which ranks overloads.
  std::size_t count_exact_matches(std::span<const ArgumentType> types) const;

  /// Returns, as a clause, why arguments for this signature would be rejected or misread by `next`.
  std::optional<std::string> find_difference(const Signature& next) const;

 private:
  struct Check {
    std::uint32_t size_bytes = 0;
    mutable std::atomic<std::uint64_t> last_accepted = UINT64_MAX;
    /// The selection of a Triton variant rejects the same types at each launch.
    mutable std::atomic<std::uint64_t> last_rejected = UINT64_MAX;
  };

  bool check_argument(std::size_t index, ArgumentType type) const;
  /// Returns the most detailed types, or nothing.
  std::span<const VariableInfo> get_parameters() const { return parameters_.empty() ? mangled_ : parameters_; }

  std::string text_;
  std::vector<Check> checks_;
  std::span<const VariableInfo> parameters_;
  std::vector<VariableInfo> mangled_;    ///< Empty if the symbol encodes no types.
  std::vector<TypeInfo> mangled_types_;  ///< The types of `mangled_`, and their pointees.
};

}  // namespace cumod::detail
