#include "memory/transfer.hpp"

#include <cstring>

#include "memory/host_transfer.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_written_pattern_bytes = 2048;

std::optional<ConstantBank::Lock> lock_constant_bank(const StreamScope& stream, const Resource& resource) {
  if (!resource.is_in_space(Space::constant)) return std::nullopt;
  if (stream.is_capturing()) {  // The graph writes whenever the application launches it.
    resource.module->get_constant_bank().add_external_range({resource.value, resource.value + resource.size_bytes});
  }
  return ConstantBank::Lock(resource.module->get_constant_bank(), stream);
}

template <class Word, class Memset>
bool try_memset(const Memset& memset, const StreamScope& stream, const Resource& destination, ByteSpan pattern) {
  if (pattern.size() != sizeof(Word) || destination.value % sizeof(Word) != 0) return false;
  Word word{};
  std::memcpy(&word, pattern.data(), sizeof word);
  memset(destination.value, word, destination.size_bytes / sizeof word, stream.get_native());
  return true;
}

/// Makes `later` wait for the work that is queued in `earlier`.
void order_after(const StreamScope& earlier, const StreamScope& later) {
  const ContextScope earlier_scope(earlier.get_context());
  const EventPool::Event event = earlier.get_context().acquire_event();
  cuda().cuEventRecord(event.get(), earlier.get_native());
  const ContextScope scope(later.get_context());
  cuda().cuStreamWaitEvent(later.get_native(), event.get(), 0);
}

}  // namespace

void write_memory(const StreamScope& stream, const ResourcePointer& destination, std::size_t offset, ByteSpan value) {
  if (value.empty()) return;
  destination->check_writable();
  stream.retain_if_capturing(destination);
  const auto lock = lock_constant_bank(stream, *destination);
  copy_from_host(stream, destination->value + offset, value);
}

ByteSpan find_shortest_period(ByteSpan pattern) {
  while (pattern.size() % 2 == 0 &&
         std::ranges::equal(pattern.first(pattern.size() / 2), pattern.last(pattern.size() / 2))) {
    pattern = pattern.first(pattern.size() / 2);
  }
  return pattern;
}

void fill_memory(const StreamScope& stream, const ResourcePointer& destination, ByteSpan pattern) {
  const std::size_t size = destination->size_bytes;
  if (size == 0) return;
  destination->check_writable();
  stream.retain_if_capturing(destination);
  const auto lock = lock_constant_bank(stream, *destination);
  pattern = find_shortest_period(pattern);
  // A memset is a kernel, and only copies may write constants.
  if (!destination->is_in_space(Space::constant) &&
      (try_memset<unsigned char>(cuda().cuMemsetD8Async, stream, *destination, pattern) ||
       try_memset<unsigned short>(cuda().cuMemsetD16Async, stream, *destination, pattern) ||
       try_memset<unsigned>(cuda().cuMemsetD32Async, stream, *destination, pattern))) {
    return;
  }
  std::vector<std::byte> prefix(std::min(size, round_up(max_written_pattern_bytes, pattern.size())));
  for (std::size_t index = 0; index < prefix.size(); ++index) prefix[index] = pattern[index % pattern.size()];
  copy_from_host(stream, destination->value, prefix);
  for (std::size_t done = prefix.size(); done < size; done *= 2) {
    cuda().cuMemcpyAsync(destination->value + done, destination->value, std::min(done, size - done),
                         stream.get_native());
  }
}

void check_copy(const Resource& destination, const Resource& source) {
  destination.check_writable();
  if (destination.size_bytes != source.size_bytes) {
    throw_error(ErrorCode::invalid_argument,
                "Cannot copy {} to {}: the source size ({} bytes) does not match the destination size ({} bytes). Use "
                "slice() to copy a subrange.",
                source.describe(), destination.describe(), source.size_bytes, destination.size_bytes);
  }
  if (destination.value != source.value &&
      std::max(destination.value, source.value) - std::min(destination.value, source.value) < destination.size_bytes) {
    throw_error(ErrorCode::invalid_argument, "Cannot copy {} to a range that overlaps it.", source.describe());
  }
}

void copy_memory(const StreamScope& stream, const ResourcePointer& destination, const ResourcePointer& source) {
  if (destination->size_bytes == 0 || destination->value == source->value) return;
  stream.retain_if_capturing(destination);
  stream.retain_if_capturing(source);
  const auto lock = lock_constant_bank(stream, *destination);
  const auto is_mapped = [&](const Resource& resource) {
    return resource.context->get_device().ordinal == stream.get_context().get_device().ordinal ||
           resource.is_accessible_from(stream.get_context());
  };
  if (stream.is_capturing() || (is_mapped(*destination) && is_mapped(*source))) {
    return cuda().cuMemcpyAsync(destination->value, source->value, destination->size_bytes, stream.get_native());
  }
  // Memory of a pool has no context from which `cuMemcpyAsync` could infer a route to another GPU.
  cuda().cuMemcpyPeerAsync(destination->value, destination->context->get_root().get_handle(), source->value,
                           source->context->get_root().get_handle(), destination->size_bytes, stream.get_native());
}

void copy_between_contexts(const ResourcePointer& destination, const ResourcePointer& source, StreamRef stream_ref) {
  const bool runs_at_source = destination->kind == Resource::Kind::pinned_buffer;
  ContextState& context = *(runs_at_source ? source : destination)->context;
  const Resource& remote = *(runs_at_source ? destination : source);
  ContextState& remote_context = *remote.context;
  remote_context.check_alive();
  remote.mark_used_by(context);
  const auto copy_in_order_of = [&](const StreamScope& remote_stream, StreamRef local_stream_ref) {
    const StreamScope local_stream(context, local_stream_ref);
    order_after(remote_stream, local_stream);
    copy_memory(local_stream, destination, source);
    order_after(local_stream, remote_stream);
  };
  if (stream_ref.state != nullptr && stream_ref.state->context->is_same_context(remote_context)) {
    const StreamScope remote_stream(remote_context, stream_ref);
    if (remote_stream.is_capturing()) return copy_memory(remote_stream, destination, source);
    const RelaxedCaptureContextScope scope(context);
    return copy_in_order_of(remote_stream, {context.get_service_stream()});
  }
  if (is_legacy(stream_ref.native)) return copy_in_order_of(StreamScope(remote_context, stream_ref), stream_ref);
  copy_memory(StreamScope(context, stream_ref), destination, source);
}

}  // namespace cumod::detail
