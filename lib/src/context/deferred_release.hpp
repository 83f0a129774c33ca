#pragma once

#include <functional>
#include <span>

#include "context/work_tracker.hpp"
#include "support/log.hpp"
#include "support/scope_exit.hpp"

namespace cumod::detail {

/// A quantity of dropped resources, or a limit on it.
struct Backlog {
  std::size_t count = 0;
  std::size_t size_bytes = 0;

  bool exceeds(const Backlog& limit) const { return count > limit.count || size_bytes > limit.size_bytes; }
};

/// When to record the context-wide event that exposed resources need.
enum class ExposedPolicy {
  when_accumulated,  ///< Only for a large backlog, because the event invalidates captures that cumod does not know of.
  always,
};

/// Holds dropped resources until the queued work that may access them has completed. One fence serves all that were
/// dropped since the last, so a drop calls no driver function.
///
/// `enqueue` and the `take` functions never block. The others need a relaxed capture mode.
template <class Item>
class DeferredReleaseQueue {
  struct SharedFence {
    Fence fence;
    bool is_complete = false;
  };

 public:
  struct Entry {
    Item item;
    std::size_t size_bytes;
    Lifetime lifetime;
    std::shared_ptr<SharedFence> fence = nullptr;
  };
  /// Releases entries that no work can access any more. Must not throw.
  using Release = std::function<void(std::span<Entry>)>;

  DeferredReleaseQueue(WorkTracker& work, Release release) : work_(work), release_(std::move(release)) {}

  void enqueue(Item item, std::size_t size_bytes, const Lifetime& lifetime) noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      add_to_backlog(entries_.emplace_back(Entry{std::move(item), size_bytes, lifetime}));
    } catch (const std::exception& error) {
      log(LogLevel::warn, "A dropped resource stays allocated until its context ends: {}", error.what());
    }
  }

  Backlog get_backlog() const {
    const std::scoped_lock lock(mutex_);
    return {entries_.size(), fenced_.size_bytes + unfenced_[0].size_bytes + unfenced_[1].size_bytes};
  }

  /// Removes the most recent entry that satisfies `predicate`, of the last `max_scan_count`.
  template <class Predicate>
  std::optional<Entry> take_recent(std::size_t max_scan_count, Predicate predicate) {
    const std::scoped_lock lock(mutex_);
    const auto last = entries_.rbegin() + static_cast<std::ptrdiff_t>(std::min(max_scan_count, entries_.size()));
    const auto found = std::find_if(entries_.rbegin(), last, predicate);
    if (found == last) return std::nullopt;
    remove_from_backlog(*found);
    std::optional<Entry> entry = std::move(*found);
    entries_.erase(std::next(found).base());
    return entry;
  }

  /// Removes all entries that satisfy `predicate`.
  template <class Predicate>
  std::vector<Entry> take_all(Predicate predicate) {
    const std::scoped_lock lock(mutex_);
    std::vector<Entry> taken;
    taken.reserve(static_cast<std::size_t>(std::ranges::count_if(entries_, predicate)));
    auto kept_end = entries_.begin();
    for (Entry& entry : entries_) {
      if (predicate(entry)) {
        remove_from_backlog(entry);
        taken.push_back(std::move(entry));
      } else {
        std::swap(*kept_end++, entry);
      }
    }
    entries_.erase(kept_end, entries_.end());
    if (entries_.empty() && entries_.capacity() > max_idle_capacity) entries_.shrink_to_fit();
    return taken;
  }

  template <class Predicate>
  bool contains(Predicate predicate) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(entries_, predicate);
  }

  /// Whether enough has been dropped since the last fence to amortize a `collect`.
  bool should_collect() const {
    const std::scoped_lock lock(mutex_);
    return unfenced_[0].exceeds(fence_threshold) || unfenced_[1].exceeds(exposed_fence_threshold);
  }

  /// Records fences for new entries, and releases the entries whose fences have completed. Does not wait for those.
  void collect(ExposedPolicy policy = ExposedPolicy::when_accumulated) {
    const std::scoped_lock lock(collect_mutex_);
    record_fence(false, {});
    record_fence(true, policy == ExposedPolicy::always ? Backlog{} : exposed_fence_threshold);
    std::erase_if(fences_, [](const auto& shared) { return shared.use_count() == 1; });
    for (const auto& shared : fences_) shared->is_complete = shared->is_complete || shared->fence.is_complete();
    std::erase_if(fences_, [](const auto& shared) { return shared->is_complete; });
    std::vector<Entry> completed = take_all([](const Entry& entry) { return entry.fence && entry.fence->is_complete; });
    if (!completed.empty()) release_(completed);
  }

  /// Blocks until one fence has completed, and releases what it covers. Returns false if no entry has a fence.
  bool wait_for_release() {
    const auto selected = select_fence();
    if (!selected) return false;
    selected->fence.synchronize();
    const std::scoped_lock lock(collect_mutex_);
    selected->is_complete = true;
    collect();
    return true;
  }

  /// Makes `stream` wait for one fence, and removes the entries that it covers. Does not block.
  std::vector<Entry> take_after_wait(CUstream stream) {
    const auto selected = select_fence();
    if (!selected) return {};
    selected->fence.enqueue_wait(stream);
    return take_all([&](const Entry& entry) { return entry.fence == selected; });
  }

  /// Waits for all entries that were enqueued before the call, and releases them. Entries stay if a stream capture
  /// or `policy` prevents their fence.
  void drain(ExposedPolicy policy) {
    std::unique_lock lock(collect_mutex_);
    collect(policy);
    const auto pending = fences_;
    lock.unlock();
    if (pending.empty()) return;
    for (const auto& shared : pending) shared->fence.synchronize();
    lock.lock();
    for (const auto& shared : pending) shared->is_complete = true;
    collect();
  }

 private:
  static constexpr Backlog fence_threshold{64, 32 << 20};
  static constexpr Backlog exposed_fence_threshold{256, 64 << 20};
  static constexpr std::size_t max_idle_capacity = 4096;

  Backlog& get_backlog_of(const Entry& entry) { return entry.fence ? fenced_ : unfenced_[entry.lifetime.is_exposed]; }
  void add_to_backlog(const Entry& entry) {
    ++get_backlog_of(entry).count;
    get_backlog_of(entry).size_bytes += entry.size_bytes;
  }
  void remove_from_backlog(const Entry& entry) {
    --get_backlog_of(entry).count;
    get_backlog_of(entry).size_bytes -= entry.size_bytes;
  }
  void set_fence(Entry& entry, std::shared_ptr<SharedFence> fence) {
    remove_from_backlog(entry);
    entry.fence = std::move(fence);
    add_to_backlog(entry);
  }

  /// Gives one fence to all unfenced entries of one kind, if they exceed `threshold`.
  void record_fence(bool is_exposed, const Backlog& threshold) {
    std::unique_lock lock(mutex_);
    if (!unfenced_[is_exposed].exceeds(threshold)) return;
    const auto shared = fences_.emplace_back(std::make_shared<SharedFence>());
    Lifetime merged{.begin = ~Epoch{0}, .end = 0, .is_exposed = is_exposed, .has_pending_work = false};
    for (Entry& entry : entries_) {
      if (entry.fence || entry.lifetime.is_exposed != is_exposed) continue;
      set_fence(entry, shared);
      if (!entry.lifetime.has_pending_work) continue;
      merged.begin = std::min(merged.begin, entry.lifetime.begin);
      merged.end = std::max(merged.end, entry.lifetime.end);
      merged.is_cross_context |= entry.lifetime.is_cross_context;
      merged.has_pending_work = true;
    }
    lock.unlock();
    std::optional<Fence> recorded;
    const ScopeExit roll_back([&] {
      if (recorded) return;
      fences_.pop_back();
      lock.lock();
      for (Entry& entry : entries_) {
        if (entry.fence == shared) set_fence(entry, nullptr);
      }
    });
    recorded = work_.record_fence(merged);
    if (recorded) shared->fence = *recorded;
  }

  /// Returns the fence of the median entry. The oldest may wait for an unrelated long-running kernel, and waiting for
  /// the newest would leave the GPU without queued work.
  std::shared_ptr<SharedFence> select_fence() {
    const std::scoped_lock collect_lock(collect_mutex_);
    const std::scoped_lock lock(mutex_);
    std::size_t size_bytes = 0;
    for (const Entry& entry : entries_) {
      if (entry.fence && (size_bytes += entry.size_bytes) >= fenced_.size_bytes / 2) return entry.fence;
    }
    return nullptr;
  }

  WorkTracker& work_;
  Release release_;
  /// Guards `fences_` and their state. It is held while entries are released, which may run a deleter of the
  /// application, but not while waiting for a fence.
  std::recursive_mutex collect_mutex_;
  std::vector<std::shared_ptr<SharedFence>> fences_;
  /// Guards all below. It is never held across a driver call.
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  Backlog fenced_;
  std::array<Backlog, 2> unfenced_{};  ///< By `Lifetime::is_exposed`.
};

}  // namespace cumod::detail
