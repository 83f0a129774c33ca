#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

// Queued work runs as late as CUDA allows: when the host waits for it or for something that is ordered after it.
namespace fake_driver {

struct Operation;
using OperationPointer = std::shared_ptr<Operation>;

struct Operation {
  std::uint64_t sequence_number = 0;
  std::uintptr_t context = 0;  ///< Possibly a green one.
  std::vector<OperationPointer> dependencies;
  std::vector<std::uintptr_t> accessed;  ///< Addresses and handles.
  std::function<void()> action;
  bool is_complete = false;
  bool follows_read = false;  ///< Whether it or a pending dependency copies a value to the host.
  int query_count = 0;
};

struct Object;

/// The stream that a handle means on this thread, default streams included.
Object& resolve_stream(CUstream stream);

/// Queues `action`. Under capture it adds a node instead, and returns false.
bool enqueue(CUstream handle, std::vector<std::uintptr_t> accessed, std::function<void()> action,
             std::vector<OperationPointer> dependencies = {});

/// Notes that the last operation of a stream copies a value to the host, which may then poll for it.
void mark_read(CUstream handle);

/// Runs `operations` and all that they depend on.
void complete_operations(const std::vector<OperationPointer>& operations);

/// The pending operations of a context, with those of its green contexts.
std::vector<OperationPointer> get_pending_operations(std::uintptr_t context);

/// Notes a violation if pending work accesses `size_bytes` from `start`.
void check_not_in_use(std::uintptr_t start, std::size_t size_bytes, std::string_view kind);

/// Forgets the pending work of a context that ends.
void discard_operations(std::uintptr_t context);

}  // namespace fake_driver
