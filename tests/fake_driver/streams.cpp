// Streams, events, and the order in which queued work runs.
#include "fake_driver/state.hpp"

namespace fake_driver {
namespace {

/// Like the driver's queues, the fake makes progress when this much work is pending.
constexpr std::size_t max_pending_count = 2048;
constexpr int highest_priority = -5;

bool is_green(std::uintptr_t context) { return find_object(context, "context").owner != 0; }
bool is_legacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

/// Calls `visit` for each other stream that the driver orders implicitly with `stream`.
template <class Visit>
void for_each_implicitly_ordered(const Object& stream, Visit visit) {
  if (stream.flags == CU_STREAM_NON_BLOCKING) return;
  if (stream.kind == "stream") return visit(get_state().default_streams[stream.context]);
  for (auto& [handle, other] : get_state().objects) {
    if (other.kind == "stream" && other.context == stream.context && other.flags != CU_STREAM_NON_BLOCKING)
      visit(other);
  }
}

bool conflicts_with_capture(CUstream handle) {
  bool has_conflict = false;
  if (is_legacy(handle) && get_state().capturing != nullptr)
    for_each_implicitly_ordered(resolve_stream(handle),
                                [&](const Object& other) { has_conflict |= other.is_capturing; });
  return has_conflict;
}

CUresult invalidate_capture(const char* cause) {
  get_state().violations.push_back(std::string(cause) + " invalidated a capture");
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

/// What new work in `stream` has to wait for.
std::vector<OperationPointer> get_frontier(const Object& stream) {
  std::vector<OperationPointer> frontier = stream.frontier;
  for_each_implicitly_ordered(stream, [&](const Object& other) {
    frontier.insert(frontier.end(), other.frontier.begin(), other.frontier.end());
  });
  if (stream.kind != "stream") {
    const auto& destroyed = get_state().destroyed_blocking_work[stream.context];
    frontier.insert(frontier.end(), destroyed.begin(), destroyed.end());
  }
  std::erase_if(frontier, [](const auto& operation) { return operation->is_complete; });
  return frontier;
}

/// Returns whether the host has repeatedly queried work that includes a read, and so is waiting for it.
bool is_polling(const std::vector<OperationPointer>& operations) {
  constexpr int min_query_count = 3;
  return std::ranges::any_of(operations, [](const auto& operation) {
    return operation->follows_read && ++operation->query_count >= min_query_count;
  });
}

CUresult query(const std::vector<OperationPointer>& operations) {
  const bool is_complete =
      std::ranges::all_of(operations, [](const auto& operation) { return operation->is_complete; });
  if (get_state().busy && !is_complete) {
    if (!is_polling(operations)) return CUDA_ERROR_NOT_READY;
    ++get_state().blocking_wait_count;
  }
  complete_operations(operations);
  return CUDA_SUCCESS;
}

CUresult wait(const std::vector<OperationPointer>& operations) {
  if (std::ranges::any_of(operations, [](const auto& operation) { return !operation->is_complete; }))
    ++get_state().blocking_wait_count;
  complete_operations(operations);
  return CUDA_SUCCESS;
}

bool has_capture(std::uintptr_t context) {
  if (get_state().capturing == nullptr) return false;
  const Object& stream = find_object(to_key(get_state().capturing), "stream");
  return stream.context == context || stream.owner == context;
}

void add_event_handlers(Handlers& on) {
  on.cuEventCreate = [](CUevent* event, unsigned flags) {
    create_object(event, "event");
    return set_output(&find_object(to_key(*event), "event").flags, flags);
  };
  on.cuEventDestroy = [](CUevent event) { return remove_object(to_key(event), "event"); };
  on.cuEventRecord = [](CUevent handle, CUstream stream_handle) {
    Object& event = find_object(to_key(handle), "event");
    Object& stream = resolve_stream(stream_handle);
    if (event.owner != stream.owner) return CUDA_ERROR_INVALID_HANDLE;
    if (conflicts_with_capture(stream_handle)) return invalidate_capture("an event in the default stream");
    event.is_capturing = !enqueue(stream_handle, {}, [] {});
    event.frontier = stream.frontier;
    event.captured_dependencies = stream.captured_dependencies;
    return CUDA_SUCCESS;
  };
  on.cuCtxRecordEvent = [](CUcontext context, CUevent handle) {
    if (has_capture(to_key(context))) return invalidate_capture("cuCtxRecordEvent");
    Object& event = find_object(to_key(handle), "event");
    event.is_capturing = false;
    event.frontier = get_pending_operations(to_key(context));
    return CUDA_SUCCESS;
  };
  on.cuEventQuery = [](CUevent handle) {
    const Object& event = find_object(to_key(handle), "event");
    return event.is_capturing ? invalidate_capture("a query of a captured event") : query(event.frontier);
  };
  on.cuEventSynchronize = [](CUevent handle) {
    const Object& event = find_object(to_key(handle), "event");
    return event.is_capturing ? invalidate_capture("a wait for a captured event") : wait(event.frontier);
  };
  on.cuEventElapsedTime = [](float* milliseconds, CUevent start, CUevent end) {
    if ((find_object(to_key(start), "event").flags | find_object(to_key(end), "event").flags) != 0)
      return CUDA_ERROR_INVALID_HANDLE;
    return set_output(milliseconds, 0);
  };
  on.cuStreamWaitEvent = [](CUstream stream, CUevent handle, unsigned) {
    const Object& event = find_object(to_key(handle), "event");
    if (event.is_capturing) {
      resolve_stream(stream).is_capturing = true;
      std::ranges::copy(event.captured_dependencies, std::back_inserter(resolve_stream(stream).captured_dependencies));
    }
    enqueue(
        stream, {}, [] {}, event.frontier);
    return CUDA_SUCCESS;
  };
}

}  // namespace

Object& resolve_stream(CUstream stream) {
  if (to_key(stream) > to_key(CU_STREAM_PER_THREAD)) return find_object(to_key(stream), "stream");
  const std::uintptr_t context = to_key(get_current_context());
  Object& object = get_state().default_streams[context];
  object.owner = get_current_owner();
  object.context = context;
  object.flags = is_green(context) ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
  if (object.id == 0) object.id = ++get_state().last_handle;
  return object;
}

bool enqueue(CUstream handle, std::vector<std::uintptr_t> accessed, std::function<void()> action,
             std::vector<OperationPointer> dependencies) {
  Object& stream = resolve_stream(handle);
  if (stream.is_capturing) {
    capture_action(stream, {std::move(accessed), std::move(action)});
    return false;
  }
  for (OperationPointer& operation : get_frontier(stream)) dependencies.push_back(std::move(operation));
  if (stream.kind != "stream") get_state().destroyed_blocking_work.erase(stream.context);
  auto operation = std::make_shared<Operation>(Operation{
      ++get_state().last_handle, stream.context, std::move(dependencies), std::move(accessed), std::move(action)});
  operation->follows_read = std::ranges::any_of(operation->dependencies, &Operation::follows_read);
  stream.frontier = {operation};
  get_state().pending.emplace(operation->sequence_number, operation);
  if (get_state().pending.size() > max_pending_count) complete_operations({get_state().pending.begin()->second});
  return true;
}

void mark_read(CUstream handle) {
  if (const Object& stream = resolve_stream(handle); !stream.is_capturing) stream.frontier.front()->follows_read = true;
}

void complete_operations(const std::vector<OperationPointer>& operations) {
  std::map<std::uint64_t, OperationPointer> required;
  for (std::vector<OperationPointer> stack = operations; !stack.empty();) {
    const OperationPointer operation = std::move(stack.back());
    stack.pop_back();
    if (operation->is_complete || !required.emplace(operation->sequence_number, operation).second) continue;
    stack.insert(stack.end(), operation->dependencies.begin(), operation->dependencies.end());
  }
  for (const auto& [sequence_number, operation] : required) {
    get_state().pending.erase(sequence_number);
    operation->is_complete = true;
    operation->dependencies.clear();
    std::exchange(operation->action, nullptr)();
  }
}

std::vector<OperationPointer> get_pending_operations(std::uintptr_t context) {
  std::vector<OperationPointer> operations;
  for (const auto& [sequence_number, operation] : get_state().pending) {
    const auto owner = get_state().objects.find(operation->context);
    if (operation->context == context || (owner != get_state().objects.end() && owner->second.owner == context))
      operations.push_back(operation);
  }
  return operations;
}

void check_not_in_use(std::uintptr_t start, std::size_t size_bytes, std::string_view kind) {
  for (const auto& [sequence_number, operation] : get_state().pending) {
    if (std::ranges::any_of(operation->accessed, [&](std::uintptr_t address) { return address - start < size_bytes; }))
      return get_state().violations.push_back("a " + std::string(kind) + " was released while queued work uses it");
  }
}

void discard_operations(std::uintptr_t context) {
  for (const OperationPointer& operation : get_pending_operations(context)) {
    get_state().pending.erase(operation->sequence_number);
    *operation = {};
    operation->is_complete = true;
  }
  get_state().default_streams.erase(context);
  get_state().destroyed_blocking_work.erase(context);
}

void add_stream_handlers(Handlers& on) {
  add_event_handlers(on);
  on.cuStreamIsCapturing = [](CUstream stream, CUstreamCaptureStatus* status) {
    if (conflicts_with_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return set_output(status, resolve_stream(stream).is_capturing);
  };
  on.cuStreamCreateWithPriority = [](CUstream* handle, unsigned flags, int priority) {
    if (is_memory_exhausted()) return CUDA_ERROR_OUT_OF_MEMORY;
    create_object(handle, "stream");
    Object& stream = find_object(to_key(*handle), "stream");
    stream.context = to_key(get_current_context());
    stream.flags = is_green(stream.context) ? CU_STREAM_NON_BLOCKING + 0U : flags;
    stream.priority = std::clamp(priority, highest_priority, 0);
    return CUDA_SUCCESS;
  };
  on.cuStreamDestroy = [](CUstream handle) {
    const Object& stream = find_object(to_key(handle), "stream");
    if (stream.is_capturing) invalidate_capture("cuStreamDestroy");
    if (stream.flags != CU_STREAM_NON_BLOCKING) {
      auto& work = get_state().destroyed_blocking_work[stream.context];
      std::erase_if(work, [](const auto& operation) { return operation->is_complete; });
      work.insert(work.end(), stream.frontier.begin(), stream.frontier.end());
    }
    return remove_object(to_key(handle), "stream");
  };
  on.cuStreamGetFlags = [](CUstream stream, unsigned* flags) {
    return set_output(flags, resolve_stream(stream).flags);
  };
  on.cuStreamGetId = [](CUstream stream, unsigned long long* id) { return set_output(id, resolve_stream(stream).id); };
  on.cuStreamGetCtx = [](CUstream stream, CUcontext* context) {
    return set_output(context, std::bit_cast<CUcontext>(resolve_stream(stream).context));
  };
  on.cuStreamQuery = [](CUstream stream) {
    if (resolve_stream(stream).is_capturing || conflicts_with_capture(stream))
      return invalidate_capture("cuStreamQuery");
    return query(get_frontier(resolve_stream(stream)));
  };
  on.cuStreamSynchronize = [](CUstream stream) {
    if (resolve_stream(stream).is_capturing || conflicts_with_capture(stream))
      return invalidate_capture("cuStreamSynchronize");
    return wait(get_frontier(resolve_stream(stream)));
  };
  on.cuCtxSynchronize = [] {
    const std::uintptr_t context = to_key(get_current_context());
    return has_capture(context) ? invalidate_capture("cuCtxSynchronize") : wait(get_pending_operations(context));
  };
}

}  // namespace fake_driver
