#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "module/module_state.hpp"
#include "registry/plugin_snapshot.hpp"

namespace cumod::detail {

/// A version of a plugin that is about to be loaded, with its compiled code for each GPU architecture. Not thread-safe.
class CandidateVersion {
 public:
  /// `options` must outlive this object.
  CandidateVersion(SnapshotPointer snapshot, const CompileOptions& options)
      : snapshot_(std::move(snapshot)), options_(&options) {}

  const SnapshotPointer& get_snapshot() const { return snapshot_; }

  /// Compiles the snapshot for the GPU of `context`, unless the result is cached. Never waits for the GPU.
  void compile_for(ContextState& context) { get_or_compile(context); }
  /// Like `compile_for`, and copies the code into a memfd for `load`. This object then holds a file descriptor.
  void stage_file(ContextState& context);
  /// Like `compile_for`, and returns the code object of each unit.
  std::vector<CodePointer> get_code_objects(ContextState& context);
  /// Like `compile_for`, and loads every unit into `context`. Blocks for the running kernels of `context`.
  [[nodiscard]] std::shared_ptr<ModuleState> load(ContextState& context);

  /// Records that loading ran out of memory. Returns true the first time.
  bool record_out_of_memory() { return !std::exchange(has_run_out_of_memory_, true); }

 private:
  struct Entry {
    CompiledImage image;
    std::optional<PooledMemfd> staged_file;
  };

  Entry& get_or_compile(ContextState& context);

  SnapshotPointer snapshot_;
  const CompileOptions* options_;
  std::map<int, Entry> entries_by_sm_;
  bool has_run_out_of_memory_ = false;
};

using CandidatePointer = std::shared_ptr<CandidateVersion>;

}  // namespace cumod::detail
