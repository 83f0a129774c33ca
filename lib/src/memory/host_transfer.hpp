#pragma once

#include <functional>

#include "context/stream_scope.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

/// Queues a copy of `source` to the device. `source` may be reused when the call returns.
void copy_from_host(const StreamScope& stream, CUdeviceptr destination, ByteSpan source);

/// Copies device memory to `destination`, and synchronizes the stream.
void copy_to_host(const StreamScope& stream, std::span<std::byte> destination, CUdeviceptr source);

/// Calls `enqueue` with host memory that holds the bytes of `source` for as long as the queued work needs them.
void call_with_stable_source(const StreamScope& stream, ByteSpan source,
                             const std::function<void(const void*)>& enqueue);

}  // namespace cumod::detail
