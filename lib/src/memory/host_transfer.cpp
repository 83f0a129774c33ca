// CUDA does not specify when an asynchronous copy reads pageable memory, so every source goes through cumod's own
// pinned memory or is followed by a synchronization.
#include "memory/host_transfer.hpp"

#include <cstring>

#include "memory/memory_pools.hpp"
#include "support/parallel_copy.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t min_chunk_bytes = 128 << 10;
constexpr std::size_t max_chunk_bytes = 4 << 20;
/// The host copies one chunk while the GPU transfers another.
constexpr std::size_t preferred_chunk_count = 8;
constexpr std::size_t read_queue_depth = 4;

std::size_t choose_chunk_bytes(std::size_t total_bytes) {
  return std::clamp(std::bit_ceil(total_bytes / preferred_chunk_count), min_chunk_bytes, max_chunk_bytes);
}

bool is_pinned(ByteSpan range) {
  CUpointer_attribute key = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned memory_type = 0;
  void* value = &memory_type;
  cuda().cuPointerGetAttributes(1, &key, &value, std::bit_cast<CUdeviceptr>(range.data()));
  return memory_type == CU_MEMORYTYPE_HOST;
}

template <class Enqueue>
void enqueue_and_wait(const StreamScope& stream, const void* host_memory, const Enqueue& enqueue) {
  const RelaxedCapture relaxed;
  enqueue(host_memory);
  stream.synchronize();
}

/// Calls `use` with `size_bytes` of staging memory. Returns false if there is none.
template <class Use>
bool try_with_staging(const StreamScope& stream, std::size_t size_bytes, const Use& use) {
  StagingPool& pool = get_staging_pool(stream.get_context());
  if (size_bytes <= StagingPool::max_shared_bytes) {
    const auto staging = pool.acquire_shared(size_bytes);
    if (staging) use(staging.get());
    return staging != nullptr;
  }
  const auto lease = pool.acquire(size_bytes, StagingPool::Duration::call);
  if (lease) use(lease->data());
  return lease.has_value();
}

template <class Enqueue>
void enqueue_staged(const StreamScope& stream, ByteSpan source, ParallelCopier& copier, const Enqueue& enqueue) {
  const auto enqueue_from = [&](std::byte* staging) {
    copier.copy(staging, source);
    enqueue(staging);
    stream.record_use();
  };
  if (!try_with_staging(stream, source.size(), enqueue_from)) enqueue_and_wait(stream, source.data(), enqueue);
}

/// A small value is polled for, but still copied by a copy engine: a kernel would have to wait for a free SM.
bool try_read_at_once(const StreamScope& stream, std::span<std::byte> destination, CUdeviceptr source) {
  constexpr std::size_t max_polled_bytes = 16;
  constexpr std::byte sentinel{0xA7};
  const std::size_t size_bytes = destination.size();
  return try_with_staging(stream, size_bytes, [&](std::byte* staging) {
    if (size_bytes <= max_polled_bytes) std::fill_n(staging, size_bytes, sentinel);
    stream.get_context().get_driver().cuMemcpyDtoHAsync(staging, source, size_bytes, stream.get_native());
    stream.record_use();
    size_bytes <= max_polled_bytes ? stream.poll_until_copied({staging, size_bytes}, sentinel) : stream.synchronize();
    std::memcpy(destination.data(), staging, size_bytes);
  });
}

bool try_read_in_chunks(const StreamScope& stream, std::span<std::byte> destination, CUdeviceptr source) {
  struct Slot {
    StagingLease lease;
    EventPool::Event event;
  };
  ContextState& context = stream.get_context();
  const RelaxedCapture relaxed;
  const std::size_t chunk_bytes = choose_chunk_bytes(destination.size());
  std::vector<Slot> slots;
  while (slots.size() < read_queue_depth) {
    auto lease = get_staging_pool(context).acquire(chunk_bytes, StagingPool::Duration::call);
    if (!lease) break;
    slots.push_back({std::move(*lease), context.acquire_event()});
  }
  if (slots.empty()) return false;

  const auto get_slot = [&](std::size_t offset) -> Slot& { return slots[offset / chunk_bytes % slots.size()]; };
  const auto get_size = [&](std::size_t offset) { return std::min(chunk_bytes, destination.size() - offset); };
  const auto enqueue_chunk = [&](std::size_t offset) {
    if (offset >= destination.size()) return;
    cuda().cuMemcpyDtoHAsync(get_slot(offset).lease.data(), source + offset, get_size(offset), stream.get_native());
    stream.record_use();
    cuda().cuEventRecord(get_slot(offset).event.get(), stream.get_native());
  };
  for (std::size_t index = 0; index < slots.size(); ++index) enqueue_chunk(index * chunk_bytes);
  ParallelCopier copier(destination.size());
  for (std::size_t offset = 0; offset < destination.size(); offset += chunk_bytes) {
    cuda().cuEventSynchronize(get_slot(offset).event.get());
    copier.copy(&destination[offset], {get_slot(offset).lease.data(), get_size(offset)});
    enqueue_chunk(offset + slots.size() * chunk_bytes);
  }
  stream.synchronize();
  for (Slot& slot : slots) slot.lease.mark_idle();
  return true;
}

}  // namespace

void copy_from_host(const StreamScope& stream, CUdeviceptr destination, ByteSpan source) {
  const auto make_enqueue = [&](std::size_t offset, std::size_t size_bytes) {
    return [&stream, to = destination + offset, size_bytes](const void* from) {
      stream.get_context().get_driver().cuMemcpyHtoDAsync(to, from, size_bytes, stream.get_native());
    };
  };
  if (stream.is_capturing()) return call_with_stable_source(stream, source, make_enqueue(0, source.size()));
  if (source.size() > min_chunk_bytes && is_pinned(source)) {
    // Waiting for the transfer alone is faster than copying the source.
    const RelaxedCapture relaxed;
    if (is_done(cuda().cuStreamQuery, stream.get_native()))
      return enqueue_and_wait(stream, source.data(), make_enqueue(0, source.size()));
  }
  const std::size_t chunk_bytes = choose_chunk_bytes(source.size());
  ParallelCopier copier(source.size());
  for (std::size_t offset = 0; offset < source.size(); offset += chunk_bytes) {
    const ByteSpan chunk = source.subspan(offset, std::min(chunk_bytes, source.size() - offset));
    enqueue_staged(stream, chunk, copier, make_enqueue(offset, chunk.size()));
  }
}

void copy_to_host(const StreamScope& stream, std::span<std::byte> destination, CUdeviceptr source) {
  if (destination.empty()) return stream.synchronize();
  if (destination.size() <= min_chunk_bytes
          ? try_read_at_once(stream, destination, source)
          : !is_pinned(destination) && try_read_in_chunks(stream, destination, source)) {
    return;
  }
  const RelaxedCapture relaxed;
  cuda().cuMemcpyDtoHAsync(destination.data(), source, destination.size(), stream.get_native());
  stream.synchronize();
}

void call_with_stable_source(const StreamScope& stream, ByteSpan source,
                             const std::function<void(const void*)>& enqueue) {
  if (stream.is_capturing()) {
    const auto retained = std::make_shared<const Bytes>(Bytes::copy_from(source));
    stream.retain_if_capturing(retained);
    return enqueue(retained->get_view().data());
  }
  ParallelCopier copier(source.size());
  enqueue_staged(stream, source, copier, enqueue);
}

}  // namespace cumod::detail
