#include <cumod/context.hpp>

#include "api/handles.hpp"
#include "batch/graph_cache.hpp"
#include "compile/options.hpp"
#include "context/context_creation.hpp"
#include "context/context_limits.hpp"
#include "context/event_state.hpp"
#include "memory/buffers.hpp"
#include "memory/surface.hpp"
#include "module/module_state.hpp"
#include "support/parallel.hpp"
#include "support/poll.hpp"

namespace cumod {

using detail::Access;
using detail::call_for_result;
using detail::ContextState;
using detail::cuda;
using detail::RelaxedCaptureContextScope;
using detail::StreamScope;
using detail::throw_error;

namespace {

std::size_t get_total_bytes(std::size_t count, std::size_t element_bytes) {
  std::size_t size = 0;
  if (__builtin_mul_overflow(count, element_bytes, &size)) {
    throw_error(ErrorCode::invalid_argument,
                "{} elements of {} bytes overflow std::size_t. Check that count is not negative.", count,
                element_bytes);
  }
  return size;
}

}  // namespace

int Context::device_count() {
  try {
    return call_for_result(cuda().cuDeviceGetCount);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_driver && error.code() != ErrorCode::no_device) throw;
    return 0;
  }
}

Context Context::primary(int device) {
  return Access::wrap<Context>(
      detail::call_with_memory_retry(device, [&] { return detail::get_primary_context(device); }));
}

Context Context::create(int device) {
  return Access::wrap<Context>(detail::call_with_memory_retry(device, [&] { return detail::create_context(device); }));
}

Context Context::borrow(CUcontext native) {
  if (native == nullptr)
    throw_error(ErrorCode::invalid_argument,
                "Context::borrow: native is null. Check that a context is current on this thread.");
  const detail::NativeContext probe(native, "the borrowed context", nullptr);
  const detail::ContextScope scope(probe);
  const int device = call_for_result(cuda().cuCtxGetDevice);
  return Access::wrap<Context>(ContextState::create(
      {detail::Device(device), native, fmt::format("the borrowed context {} on GPU {}", fmt::ptr(native), device)}));
}

void Context::detach() const {
  ContextState& context = Access::get_state(*this);
  if (!context.is_borrowed()) {
    throw_error(ErrorCode::invalid_argument, "Cannot detach {}: it is not borrowed. Drop its handles instead.",
                context.get_name());
  }
  context.detach();
}

CUcontext Context::native() const { return Access::get_state(*this).get_handle(); }
const DeviceInfo& Context::device() const { return Access::get_state(*this).get_device(); }
const std::string& Context::name() const { return Access::get_state(*this).get_name(); }
int Context::multiprocessors() const { return Access::get_state(*this).get_multiprocessor_count(); }

bool Context::operator==(const Context& other) const {
  return *this && other ? Access::get_state(*this).is_same_context(Access::get_state(other)) : !*this && !other;
}

std::size_t Context::free_memory_bytes() const {
  const RelaxedCaptureContextScope scope(Access::get_state(*this));
  std::size_t total = 0;
  return call_for_result(cuda().cuMemGetInfo, &total);
}

ContextStatistics Context::get_statistics() const {
  ContextState& context = Access::get_state(*this);
  const RelaxedCaptureContextScope scope(context.get_root());
  const auto& counters = get_graph_cache(context).get_counters();
  return {counters.build_count, counters.replay_count, counters.failure_count, counters.direct_submission_count,
          get_device_allocator(context).get_reserved_bytes()};
}

void Context::synchronize() const {
  ContextState& context = Access::get_state(*this);
  constexpr std::size_t max_cached_bytes = std::size_t{256} << 20U;
  context.wait_until_idle();
  context.release_memory(max_cached_bytes);
  context.get_launch_error_monitor().report_errors();
}

void Context::release_dropped() const { Access::get_state(*this).release_memory(0); }

void Context::enable_peer_access(const Context& other) const {
  ContextState& context = Access::get_state(*this);
  ContextState& peer = Access::get_state(other);
  const RelaxedCaptureContextScope scope(context.get_root());
  peer.check_alive();
  if (context.can_access(peer)) return;
  const CUresult result = context.call_with_memory_retry(
      [&] { return cuda().cuCtxEnablePeerAccess.call_unchecked(peer.get_root().get_handle(), 0); });
  if (result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED || result == CUDA_ERROR_INVALID_DEVICE) {
    const bool same_gpu = context.get_device().ordinal == peer.get_device().ordinal;
    throw Error(
        ErrorCode::unsupported,
        fmt::format("Kernels of {} cannot access the memory of {}: {}. cumod::copy works between any two contexts.",
                    context.get_name(), peer.get_name(),
                    same_gpu ? "contexts of one GPU cannot be peers" : "the two GPUs do not support peer access"),
        result);
  }
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) cuda().cuCtxEnablePeerAccess.check(result);
  context.call_with_memory_retry([&] { get_device_allocator(peer).enable_peer_access(context.get_device().ordinal); });
  context.add_peer(peer);
}

CurrentContextScope Context::push_current() const { return CurrentContextScope(*this); }

CurrentContextScope::CurrentContextScope(Context context) : context_(std::move(context)) {
  const ContextState& state = Access::get_state(context_);
  state.check_alive();
  cuda().cuCtxPushCurrent(state.get_handle());
}

CurrentContextScope::~CurrentContextScope() {
  CUcontext popped = nullptr;
  cuda().cuCtxPopCurrent.call_unchecked(&popped);
}

std::size_t Context::limit(Limit which) const { return detail::get_limit(Access::get_state(*this), which); }

void Context::set_limit(Limit which, std::size_t value) const {
  detail::set_limit(Access::get_state(*this), which, value);
}

std::vector<Context> Context::partition(int device, int parts) {
  if (parts < 1)
    throw_error(ErrorCode::invalid_argument, "Context::partition: parts is {}, but must be at least 1.", parts);
  std::vector<Context> contexts;
  for (auto& state : create_green_contexts(Access::get_pointer(primary(device)), parts))
    contexts.push_back(Access::wrap<Context>(std::move(state)));
  return contexts;
}

Module Context::load(const Input& input, const CompileOptions& options) const {
  ContextState& context = Access::get_state(*this);
  return Access::wrap<Module>(std::make_shared<detail::ModuleState>(
      Access::get_pointer(*this), compile_for_context(context, Access::get_state(input.image()),
                                                      detail::merge_options(options, input.get_compile_options()))));
}

std::vector<LoadResult> Context::load_all(const std::vector<Input>& inputs, const LoadOptions& options) const {
  detail::ContextState& context = Access::get_state(*this);
  const detail::ContextScope scope(context);
  std::vector<LoadResult> results(inputs.size());
  std::size_t done = 0;
  const auto produce = [&](std::size_t index) {
    detail::CompiledImage image =
        compile_for_context(context, Access::get_state(inputs[index].image()),
                            detail::merge_options(options.compile, inputs[index].get_compile_options()));
    auto staged_file = stage_image_file(image);
    return std::pair(std::move(image), std::move(staged_file));
  };
  // The driver loads one module at a time whoever asks, and a green context may be current on one thread only.
  detail::produce_in_parallel(inputs.size(), produce, [&](std::size_t index, auto produced) {
    LoadResult& result = results[index];
    try {
      result.name = inputs[index].name();
      result.module = detail::convert_bad_alloc(result.name, [&] {
        auto [image, staged_file] = produced.get();
        return Access::wrap<Module>(
            std::make_shared<detail::ModuleState>(Access::get_pointer(*this), std::move(image), staged_file));
      });
    } catch (const Error& error) {
      result.error = error;
    }
    if (options.progress) options.progress(result, ++done, inputs.size());
  });
  return results;
}

Module Context::link(const std::vector<Input>& inputs, const CompileOptions& options) const {
  detail::ContextState& context = Access::get_state(*this);
  std::vector<detail::ImagePointer> images;
  images.reserve(inputs.size());
  for (const Input& input : inputs) {
    if (input.get_compile_options() != CompileOptions()) {
      detail::throw_error(
          ErrorCode::invalid_argument,
          "The input {} has its own CompileOptions, but a link applies the same to all inputs. Pass them "
          "as the options of Context::link.",
          input.name());
    }
    images.push_back(Access::get_state(input.image()).shared_from_this());
  }
  const detail::RelaxedCaptureContextScope scope(context);
  return load(Access::wrap<Image>(make_image(link_images(images, make_compile_request(context, options)))));
}

Memory Context::allocate_elements(std::size_t count, std::size_t element_bytes, const Stream* stream) const {
  const auto stream_ref = stream != nullptr ? std::optional(detail::to_stream_ref(*stream)) : std::nullopt;
  return detail::wrap_resource<Memory>(
      create_device_buffer(detail::get_shared_state(*this), get_total_bytes(count, element_bytes), stream_ref));
}

Memory Context::allocate_pinned_elements(std::size_t count, std::size_t element_bytes) const {
  return detail::wrap_resource<Memory>(
      create_pinned_buffer(detail::get_shared_state(*this), get_total_bytes(count, element_bytes)));
}

Memory Context::view_elements(CUdeviceptr address, std::size_t count, std::size_t element_bytes,
                              std::shared_ptr<const void> owner) const {
  return detail::wrap_resource<Memory>(
      create_view(detail::get_shared_state(*this), address, get_total_bytes(count, element_bytes), std::move(owner)));
}

Stream Context::stream(const StreamOptions& options) const {
  const RelaxedCaptureContextScope scope(Access::get_state(*this));
  auto state = Access::get_state(*this).call_with_memory_retry(
      [&] { return std::make_shared<detail::StreamState>(Access::get_pointer(*this), options); });
  return Access::wrap<Stream>(state, Stream(state->stream.get()));
}

Graph Context::capture(const std::function<void(CUstream)>& function) const {
  return Access::wrap<Graph>(std::make_shared<const detail::CapturedGraph>(detail::get_shared_state(*this), function));
}

Event Context::record(const Stream& stream, const EventOptions& options) const {
  StreamScope stream_scope(Access::get_state(*this), detail::to_stream_ref(stream), StreamScope::Purpose::stream_only);
  stream_scope.release_tracker();
  auto state =
      std::make_shared<const detail::EventState>(Access::get_pointer(*this), options, stream_scope.is_capturing());
  cuda().cuEventRecord(state->event.get(), stream_scope.get_native());
  return Access::wrap<Event>(std::move(state));
}

void Context::wait(const Event& event, const Stream& stream) const {
  const auto& state = Access::get_state(event);
  state.context->check_alive();
  StreamScope stream_scope(Access::get_state(*this), detail::to_stream_ref(stream), StreamScope::Purpose::stream_only);
  stream_scope.release_tracker();
  if (stream_scope.is_capturing() && !state.is_captured) {
    detail::throw_error(ErrorCode::capture,
                        "A stream that is being captured cannot wait for an event from outside the capture.");
  }
  cuda().cuStreamWaitEvent(stream_scope.get_native(), state.event.get(), 0);
}

void Context::synchronize(const Stream& stream) const {
  StreamScope stream_scope(Access::get_state(*this), detail::to_stream_ref(stream));
  stream_scope.prepare_to_wait("wait for work");
  stream_scope.synchronize();
  stream_scope.end_and_report_errors();
}

bool Context::wait_for(std::chrono::duration<double> timeout, const Stream& stream) const {
  StreamScope stream_scope(Access::get_state(*this), detail::to_stream_ref(stream));
  stream_scope.prepare_to_wait("wait for work");
  stream_scope.release_tracker();
  const detail::RelaxedCapture relaxed;
  if (!detail::poll_for(timeout, [&] { return is_done(cuda().cuStreamQuery, stream_scope.get_native()); }))
    return false;
  stream_scope.end_and_report_errors();
  return true;
}

Surface Context::make_surface(const detail::TexelFormat& format, std::size_t width, std::size_t height) const {
  return detail::wrap_resource<Surface>(create_surface(detail::get_shared_state(*this), format, width, height));
}

}  // namespace cumod
