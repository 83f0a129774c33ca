#pragma once

#include <array>
#include <unordered_map>

#include "batch/executable_graph.hpp"

namespace cumod::detail {

/// Builds graphs for the sequences of steps that repeat or have control flow, and keeps a bounded number of them for
/// one context.
class GraphCache final : public ContextPart {
 public:
  explicit GraphCache(ContextState& context) : context_(context) {}

  /// Queues the steps as a graph. Returns false, with nothing queued, if the caller should use direct calls.
  bool try_launch(std::span<const Step> steps, StepArguments& arguments, const StreamScope& stream);

  /// Destroys the graphs that use a dropped module or captured graph.
  void trim(std::size_t max_cached_bytes) override;

  /// The source of `ContextStatistics`.
  struct Counters {
    std::atomic<std::uint64_t> build_count = 0;
    std::atomic<std::uint64_t> replay_count = 0;
    std::atomic<std::uint64_t> failure_count = 0;
    std::atomic<std::uint64_t> direct_submission_count = 0;
  };
  Counters& get_counters() { return counters_; }

 private:
  struct Entry {
    Entry(ContextState& context, std::span<const Step> steps, StepArguments& arguments)
        : graph(context, steps, arguments) {}

    /// Reserves the graph for a launch in the stream of `user`.
    void assign(const StreamTracker& user, std::uint64_t clock) {
      tracker = &user;
      stream_id = user.get_id();
      last_use = clock;
      launch_epoch.store(~Epoch{0}, std::memory_order_relaxed);
    }

    ExecutableGraph graph;
    const StreamTracker* tracker = nullptr;
    StreamId stream_id = 0;
    std::uint64_t last_use = 0;
    std::atomic<Epoch> launch_epoch = 0;  ///< Of the last launch, or the maximum while one is being queued.
  };
  struct HitCounter {
    std::uint64_t key = 0;
    std::int64_t count = 0;
  };

  std::shared_ptr<Entry> claim_entry(std::uint64_t key, std::span<const Step> steps, const StreamTracker& tracker);
  bool should_instantiate(std::uint64_t key, std::size_t step_count, bool is_required);
  bool evict_lru(std::size_t step_count);
  void apply_backoff(std::uint64_t key);
  HitCounter& find_hit_counter(std::uint64_t key);

  ContextState& context_;
  std::mutex mutex_;
  std::unordered_multimap<std::uint64_t, std::shared_ptr<Entry>> entries_;
  std::array<HitCounter, 1024> hit_counters_{};
  std::uint64_t clock_ = 0;
  Counters counters_;
};

inline GraphCache& get_graph_cache(ContextState& context) { return context.get_graph_cache_slot().get(context); }

}  // namespace cumod::detail
