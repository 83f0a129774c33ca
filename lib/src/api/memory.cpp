#include <cumod/memory.hpp>

#include "api/handles.hpp"
#include "memory/host_transfer.hpp"
#include "memory/transfer.hpp"

namespace cumod {
namespace detail {
namespace {

struct SubBuffer : Resource {
  ResourcePointer parent;
};

}  // namespace
}  // namespace detail

using detail::Access;
using detail::SharedReloadLock;
using detail::StreamScope;

CUdeviceptr Memory::address() const {
  SharedReloadLock reload_lock;
  return Access::get_state(*this).get(reload_lock)->expose();
}

std::size_t Memory::size_bytes() const {
  SharedReloadLock reload_lock;
  return Access::get_state(*this).get(reload_lock)->size_bytes;
}

Context Memory::context() const {
  SharedReloadLock reload_lock;
  return Access::wrap<Context>(Access::get_state(*this).get(reload_lock)->context);
}

void Memory::check_range(const detail::ElementRange& range) const {
  SharedReloadLock reload_lock;
  Access::get_state(*this).get(reload_lock)->check_bounds(range);
}

void Memory::write_range(const void* source, const detail::ElementRange& range, const Stream& stream) const {
  SharedReloadLock reload_lock;
  const auto& resource = Access::get_state(*this).get(reload_lock);
  const std::size_t offset = resource->check_bounds(range);
  const detail::ByteSpan value(static_cast<const std::byte*>(source), range.count * range.element_bytes);
  write_memory(StreamScope(*resource->context, detail::to_stream_ref(stream)), resource, offset, value);
}

void Memory::read_range(void* destination, const detail::ElementRange& range, const Stream& stream) const {
  SharedReloadLock reload_lock;
  const detail::Resource& resource = *Access::get_state(*this).get(reload_lock);
  const CUdeviceptr source = resource.value + resource.check_bounds(range);
  StreamScope stream_scope(*resource.context, detail::to_stream_ref(stream));
  stream_scope.prepare_to_wait("read a value");
  const detail::Epoch start = detail::advance_epoch();
  copy_to_host(stream_scope, {static_cast<std::byte*>(destination), range.count * range.element_bytes}, source);
  if (range.count != 0 && detail::is_legacy(stream_scope.get_native()))
    resource.context->get_work_tracker().get_streams().record_default_completion(*resource.context, start);
  stream_scope.end_and_report_errors();
}

void Memory::fill_pattern(std::span<const std::byte> pattern, const Stream& stream) const {
  SharedReloadLock reload_lock;
  const auto& resource = Access::get_state(*this).get(reload_lock);
  resource->check_bounds({0, resource->size_bytes / pattern.size(), pattern.size(), true});
  fill_memory(StreamScope(*resource->context, detail::to_stream_ref(stream)), resource, pattern);
}

Memory Memory::make_slice(const detail::ElementRange& range) const {
  SharedReloadLock reload_lock;
  const auto& parent = Access::get_state(*this).get(reload_lock);
  auto slice = std::make_shared<detail::SubBuffer>(detail::SubBuffer{*parent, parent});
  slice->value += parent->check_bounds(range);
  slice->size_bytes = range.count * range.element_bytes;
  return detail::wrap_resource<Memory>(std::move(slice));
}

void copy(const Memory& destination, const Memory& source, const Stream& stream) {
  SharedReloadLock reload_lock;
  const auto& written = Access::get_state(destination).get(reload_lock);
  const auto& read = Access::get_state(source).get(reload_lock);
  check_copy(*written, *read);
  if (written->context != read->context) {
    if (!written->context->is_same_context(*read->context))
      return detail::copy_between_contexts(written, read, detail::to_stream_ref(stream));
    read->context->check_alive();
  }
  copy_memory(StreamScope(*written->context, detail::to_stream_ref(stream)), written, read);
}

}  // namespace cumod
