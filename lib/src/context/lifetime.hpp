#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace cumod::detail {

/// A value of the process-wide logical clock that orders allocations, submissions, drops and synchronizations.
using Epoch = std::uint64_t;

[[gnu::visibility("hidden")]] extern std::atomic<Epoch> current_epoch;

/// Returns an epoch that is greater than all earlier ones.
inline Epoch advance_epoch() { return ++current_epoch; }

/// The `cuStreamGetId` of a stream. Unlike a `CUstream`, it is never reused.
using StreamId = unsigned long long;

/// What may access a resource that is in use.
///
/// A kernel can store a pointer for a later kernel, so arguments do not tell which streams access a resource. Every
/// stream in which cumod has queued work since `begin` counts.
struct ResourceUsage {
  Epoch begin = advance_epoch();
  /// The application has the address or a native handle, so any stream of the context may access the resource.
  std::atomic<bool> is_exposed = false;
  /// The resource was given to another context.
  std::atomic<bool> is_cross_context = false;
  /// A graph of the application has retained the resource, and may run in any stream while it does.
  std::atomic<bool> is_captured = false;
};

/// The usage of a resource that was dropped. The default value stands for all work queued through cumod.
struct Lifetime {
  Epoch begin = 0;
  Epoch end = ~Epoch{0};
  bool is_exposed = false;
  bool is_cross_context = false;
  /// Whether work may have been pending at `end`.
  bool has_pending_work = true;
  /// The stream of that work, if it was all in one.
  std::optional<StreamId> only_stream{};
};

}  // namespace cumod::detail
