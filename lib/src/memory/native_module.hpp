#pragma once

#include <mutex>
#include <unordered_map>

#include "image/code.hpp"
#include "memory/constant_bank.hpp"

namespace cumod::detail {

/// Returns a number that was never returned before.
std::uint64_t generate_unique_id();

struct Resource;

/// The textures and surfaces that the references of a module are bound to.
struct ReferenceBindings {
  /// Held during a launch that uses a reference, because the driver reads the bindings then.
  std::mutex mutex;
  std::unordered_map<std::string_view, std::shared_ptr<const Resource>> resources;  ///< By symbol.
};

/// A `CUmodule` as the owner of the memory that its globals and kernels are in.
class NativeModule : public std::enable_shared_from_this<NativeModule> {
 public:
  NativeModule(const NativeModule&) = delete;
  NativeModule& operator=(const NativeModule&) = delete;

  const std::shared_ptr<ContextState>& get_context() const { return context_; }
  const CodePointer& get_code() const { return code_; }
  const std::string& get_name() const { return code_->get_name(); }
  CUmodule get_native() const { return native_; }
  /// Never reused, unlike the handle and the addresses.
  std::uint64_t get_unique_id() const { return unique_id_; }

  /// Notes that the application has the native module, and so the address of every global.
  void mark_exposed() const;
  ResourceUsage& get_usage() const { return usage_; }

  ConstantBank& get_constant_bank() const { return constant_bank_; }
  ReferenceBindings& get_reference_bindings() const { return reference_bindings_; }

  /// Allocates the device memory in which batches assemble constants, unless the module has it already.
  void allocate_constant_staging() const;
  /// Returns that memory, which may be used only under a `ConstantBank::Lock`, or 0 before its allocation.
  CUdeviceptr find_constant_staging() const {
    const CUdeviceptr* address = constant_staging_.peek();
    return address != nullptr ? *address : 0;
  }
  /// Constants are staged at their address modulo the bank size, so disjoint ranges never share staging bytes.
  static constexpr std::size_t constant_bank_bytes = 64 << 10;
  static constexpr std::size_t constant_staging_bytes = 2 * constant_bank_bytes;

 protected:
  NativeModule(std::shared_ptr<ContextState> context, CodePointer code)
      : context_(std::move(context)), code_(std::move(code)) {}
  ~NativeModule() = default;

  std::shared_ptr<ContextState> context_;
  CodePointer code_;
  CUmodule native_ = nullptr;
  std::uint64_t unique_id_ = generate_unique_id();
  mutable ResourceUsage usage_;
  mutable ConstantBank constant_bank_{*context_};
  mutable ReferenceBindings reference_bindings_;
  Lazy<CUdeviceptr> constant_staging_;
};

}  // namespace cumod::detail
