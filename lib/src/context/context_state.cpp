#include "context/context_state.hpp"

#include "context/graph_user_object.hpp"
#include "support/error.hpp"
#include "support/locked_singleton.hpp"
#include "support/log.hpp"

namespace cumod::detail {
namespace {

struct ContextList {
  std::vector<std::weak_ptr<ContextState>> list;
};

constexpr auto run_releases = [](auto entries) {
  for (const auto& entry : entries) entry.item();
};

}  // namespace

void release_device_memory(int device_ordinal) {
  for (const auto& context : ContextState::list_all()) {
    if (context->get_device().ordinal == device_ordinal && context->is_alive()) context->release_memory(0);
  }
}

std::shared_ptr<ContextState> ContextState::create(Setup setup) {
  auto context = std::make_shared<ContextState>(std::move(setup));
  const LockedSingleton<ContextList> contexts;
  std::erase_if(contexts->list, [](const auto& entry) { return entry.expired(); });
  contexts->list.push_back(context);
  return context;
}

std::vector<std::shared_ptr<ContextState>> ContextState::list_all() {
  std::vector<std::shared_ptr<ContextState>> result;
  const LockedSingleton<ContextList> contexts;
  result.reserve(contexts->list.size());
  for (const auto& entry : contexts->list) {
    if (auto context = entry.lock()) result.push_back(std::move(context));
  }
  return result;
}

ContextState::ContextState(Setup setup)
    : NativeContext(setup.handle, setup.name, setup.parent.get()),
      setup_(std::move(setup)),
      work_(setup_.parent ? setup_.parent->work_ : create_work_tracker()),
      release_queues_{ReleaseQueue(*work_, run_releases), ReleaseQueue(*work_, run_releases)} {
  if (!setup_.parent) legacy_tracker_ = work_->get_legacy_tracker();
}

std::shared_ptr<WorkTracker> ContextState::create_work_tracker() {
  const RelaxedCaptureContextScope scope(*this);
  return std::make_shared<WorkTracker>(*this);
}

ContextState::~ContextState() {
  graph_cache_.reset();
  if (const TransferKernels* kernels = transfer_kernels_.peek(); kernels != nullptr && kernels->module != nullptr) {
    defer_release(MemoryKind::device, 0, usage_,
                  [module = kernels->module] { cuda().cuModuleUnload.call_unchecked(module); });
  }
  try {
    if (!is_alive()) return;
    if (setup_.parent) {
      const RelaxedCaptureContextScope scope(get_root());
      prepare_release();
      for (ReleaseQueue& queue : release_queues_) queue.drain(ExposedPolicy::always);
      wait_until_idle();
    } else {
      work_->wait_for_work({});  // Other contexts stop waiting for it once it is destroyed.
      release_memory(0);
    }
    launch_error_monitor_.report_errors();
  } catch (const Error& error) {
    const bool is_unreported = error.code() == ErrorCode::child_launch_failed || error.code() == ErrorCode::capture;
    log(is_unreported ? LogLevel::warn : LogLevel::debug, "While destroying {}: {}", get_name(), error.what());
  } catch (const std::exception& error) {
    log(LogLevel::warn, "While destroying {}: {}", get_name(), error.what());
  }
}

void ContextState::defer_release(MemoryKind kind, std::size_t size_bytes, const ResourceUsage& usage,
                                 std::function<void()> release) noexcept {
  if (is_in_forked_child()) return;
  release_queues_[static_cast<std::size_t>(kind)].enqueue(std::move(release), size_bytes, work_->end_lifetime(usage));
}

void ContextState::prepare_release() {
  collect_user_objects();
  if (ContextPart* graphs = graph_cache_.find_base()) graphs->trim(0);
}

void ContextState::limit_deferred_releases(MemoryKind kind) {
  collect_user_objects();
  ReleaseQueue& queue = release_queues_[static_cast<std::size_t>(kind)];
  if (!queue.should_collect()) return;
  const RelaxedCaptureContextScope scope(get_root());
  prepare_release();
  queue.drain(ExposedPolicy::when_accumulated);
}

void ContextState::release_dropped(ExposedPolicy policy) {
  const RelaxedCaptureContextScope scope(get_root());
  prepare_release();
  release_queues_[static_cast<std::size_t>(MemoryKind::device)].drain(policy);
}

void ContextState::release_memory(std::size_t max_cached_bytes) {
  const RelaxedCaptureContextScope scope(get_root());
  prepare_release();
  for (ReleaseQueue& queue : release_queues_) queue.drain(ExposedPolicy::always);
  if (ContextPart* pools = get_memory_pools_slot().find_base()) pools->trim(max_cached_bytes);
}

void ContextState::detach() {
  if (is_alive()) {
    if (work_->has_known_capture())
      throw_error(ErrorCode::capture, "Cannot detach {} while one of its streams is being captured.", get_name());
    work_->wait_for_work({});
    release_memory(0);
    if (ContextPart* pools = memory_pools_.find_base()) pools->close();
    work_->close();
  }
  mark_detached();
}

void ContextState::wait_until_idle() {
  check_alive();
  WorkTracker& work = *work_;
  if (setup_.parent ? work.get_streams().has_capture(*this) : work.has_known_capture()) {
    throw_error(ErrorCode::capture,
                "Cannot wait for {} while one of its streams is being captured. End the capture first.", get_name());
  }
  const RelaxedCaptureContextScope scope(*this);
  const Epoch start = advance_epoch();
  cuda().cuCtxSynchronize();
  if (!setup_.parent) work.get_streams().record_completion(start);
}

void ContextState::add_peer(ContextState& other) {
  other.get_work_tracker().mark_peer_mapped();
  ContextState& owner = get_root();
  const std::scoped_lock lock(owner.peer_mutex_);
  auto peer = std::make_unique<Peer>(Peer{other.get_root().weak_from_this(), nullptr});
  peer->next = std::move(owner.peers_);
  owner.peers_ = std::move(peer);
  owner.first_peer_ = owner.peers_.get();
}

bool ContextState::has_peer(const ContextState& other) const {
  const ContextState& owner = setup_.parent ? *setup_.parent : *this;
  for (const Peer* peer = owner.first_peer_; peer != nullptr; peer = peer->next.get()) {
    if (const auto context = peer->context.lock(); context && context->shares_memory_with(other)) return true;
  }
  return false;
}

}  // namespace cumod::detail
