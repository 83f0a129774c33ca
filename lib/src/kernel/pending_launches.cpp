#include "kernel/pending_launches.hpp"

#include <algorithm>
#include <bit>

#include "context/context_limits.hpp"
#include "context/stream_scope.hpp"
#include "support/log.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t slot_bytes = 9 << 10;  // Of device memory, approximately.
constexpr std::size_t max_automatic_slot_count = 1 << 17;
constexpr std::size_t automatic_memory_divisor = 16;

/// Completed reservations are removed when slots are short, or when the list has this many.
constexpr std::size_t reservation_cleanup_threshold = 64;

bool are_conflicting(const SlotRequest& first, const SlotRequest& second) {
  return (!first.has_retries && !second.is_explicit) || (!second.has_retries && !first.is_explicit);
}

/// The largest power of two that adds at most half of the free device memory to the slots of `limit`.
std::size_t get_max_limit_by_free_memory(const ContextState& root, std::size_t limit) {
  const RelaxedCaptureContextScope scope(root);
  std::size_t total_bytes = 0;
  return std::bit_floor(limit + call_for_result(cuda().cuMemGetInfo, &total_bytes) / 2 / slot_bytes);
}

bool is_complete(const EventPool::Event& event) {
  const RelaxedCapture relaxed;
  return is_done(cuda().cuEventQuery, event.get());
}

}  // namespace

std::size_t get_max_automatic_slot_count(const ContextState& context) {
  const std::size_t max_slots_by_memory = context.get_device().memory_bytes / automatic_memory_divisor / slot_bytes;
  return std::min(max_automatic_slot_count, std::bit_floor(max_slots_by_memory));
}

void SlotReservations::release(const void* owner) noexcept {
  const std::scoped_lock lock(reservation_mutex_);
  std::erase_if(reservations_, [&](const Reservation& reservation) { return reservation.owner == owner; });
}

void SlotReservations::remove_completed() {
  // Not `erase_if`, which would leave moved-from elements if a query threw.
  for (std::size_t index = reservations_.size(); index-- > 0;) {
    if (is_complete(reservations_[index].completion))
      reservations_.erase(reservations_.begin() + static_cast<std::ptrdiff_t>(index));
  }
}

SlotReservations::Usage SlotReservations::get_usage(const StreamKey& stream, const SlotRequest& request,
                                                    std::size_t limit) {
  const std::scoped_lock lock(reservation_mutex_);
  const auto sum_other_streams = [&] {
    Usage usage;
    for (const Reservation& other : reservations_) {
      if (other.stream == stream) continue;
      usage.slot_count += other.request.slot_count;
      if (other.request.is_explicit) usage.explicit_slot_count += other.request.slot_count;
      usage.has_conflict |= are_conflicting(request, other.request);
    }
    return usage;
  };
  const Usage usage = sum_other_streams();
  if (usage.slot_count == 0 || (!usage.has_conflict && usage.slot_count + request.slot_count <= limit)) return usage;
  remove_completed();
  return sum_other_streams();
}

void SlotReservations::wait_for_other_streams(const StreamKey& stream, CUstream waiting_stream) {
  const std::scoped_lock lock(reservation_mutex_);
  for (const Reservation& other : reservations_) {
    if (other.stream != stream) cuda().cuStreamWaitEvent(waiting_stream, other.completion.get(), 0);
  }
}

void SlotReservations::add(const StreamKey& stream, CUstream native_stream, const void* owner, SlotRequest request,
                           EventPool::Event spare_event) {
  const std::scoped_lock lock(reservation_mutex_);
  auto reservation = std::ranges::find(reservations_, stream, &Reservation::stream);
  if (reservation == reservations_.end()) {
    if (reservations_.size() >= reservation_cleanup_threshold) remove_completed();
    reservation = reservations_.insert(reservations_.end(), {stream, owner, request, std::move(spare_event)});
  }
  const SlotRequest& earlier = reservation->request;
  const SlotRequest merged{std::max(request.slot_count, earlier.slot_count), request.is_explicit && earlier.is_explicit,
                           request.has_retries && earlier.has_retries};
  reservation->request = merged == request || is_complete(reservation->completion) ? request : merged;
  reservation->owner = owner;
  cuda().cuEventRecord(reservation->completion.get(), native_stream);
}

ParentLaunchScope::ParentLaunchScope(const StreamScope& stream_scope, const SlotRequest& request)
    : stream_scope_(stream_scope),
      request_(request),
      root_(stream_scope.get_context().get_root()),
      reservations_(get_slot_reservations(root_)),
      lock_(reservations_.launch_mutex_),
      limit_(detail::get_limit(root_, Limit::pending_launches)) {  // The application may have changed it.
  SlotReservations::Usage others;
  if (!stream_scope.is_capturing()) {
    stream_ = {&stream_scope.get_context(), stream_scope.get_tracker()->get_id()};
    spare_event_ = root_.acquire_event();
    others = reservations_.get_usage(*stream_, request, limit_);
  }
  const std::size_t total = others.slot_count + request.slot_count;
  if (total > limit_) {
    const std::size_t explicit_total = others.explicit_slot_count + (request.is_explicit ? request.slot_count : 0);
    const std::size_t max_limit = std::max({get_max_automatic_slot_count(root_), explicit_total, request.slot_count});
    const bool runs_alone = others.slot_count == 0 || others.has_conflict;
    raise_limit(runs_alone ? request.slot_count : std::min(std::bit_ceil(total), max_limit));
  }
  reservations_.last_limit_ = limit_;
  if (stream_ && (total > limit_ || others.has_conflict))
    reservations_.wait_for_other_streams(*stream_, stream_scope.get_native());
}

void ParentLaunchScope::raise_limit(std::size_t preferred_limit) {
  // With retries, an estimate is only preferred: too few slots delay children or are reported.
  const std::size_t required_limit = request_.is_explicit || !request_.has_retries ? request_.slot_count : 0;
  std::size_t target = std::min(preferred_limit, reservations_.max_driver_limit_);
  if (reservations_.was_out_of_memory_ && target > std::max(limit_, required_limit))
    target = std::min(target, std::max(required_limit, get_max_limit_by_free_memory(root_, limit_)));
  if (target <= limit_) return;
  try {
    limit_to_restore_ = std::exchange(limit_, raise_pending_launch_limit(root_, target));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory || target <= required_limit) throw;
    reservations_.was_out_of_memory_ = true;
    return raise_limit(std::max(required_limit, target / 2));
  }
  log(LogLevel::info, "Raised the limit on pending child launches of {} from {} to {}, which takes about {} MiB.",
      root_.get_name(), *limit_to_restore_, limit_, limit_ * slot_bytes >> 20U);
  if (limit_ >= target) return;
  reservations_.max_driver_limit_ = limit_;
  log(LogLevel::warn, "The driver clamped CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT of {} from {} to {}.",
      root_.get_name(), target, limit_);
}

void ParentLaunchScope::commit(const void* owner) {
  limit_to_restore_.reset();
  if (stream_) reservations_.add(*stream_, stream_scope_.get_native(), owner, request_, std::move(spare_event_));
}

ParentLaunchScope::~ParentLaunchScope() {
  if (!limit_to_restore_) return;
  try {
    set_limit(root_, Limit::pending_launches, *limit_to_restore_);
    reservations_.last_limit_ = *limit_to_restore_;
  } catch (const std::exception& error) {
    log(LogLevel::debug, "Cannot restore Limit::pending_launches after a rejected launch: {}", error.what());
  }
}

}  // namespace cumod::detail
