#include "batch/graph_cache.hpp"

#include "support/log.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_graph_count = 256;
constexpr std::size_t max_node_count = 16384;

/// A full cache replaces only a graph that has been unused for this many lookups. Otherwise a cycle of more
/// sequences than fit would build a graph for each and use none.
constexpr std::uint64_t min_eviction_age = 4096;
constexpr std::int64_t backoff_hit_count = 1000;

class Hash {
 public:
  void add(std::uint64_t word) {
    value_ = (value_ ^ word) * 0x9E3779B97F4A7C15U;
    value_ ^= value_ >> 32U;
  }
  std::uint64_t get_value() const { return value_; }

 private:
  std::uint64_t value_ = 1;
};

std::uint64_t compute_key(std::span<const Step> steps) {
  Hash hash;
  for (const Step& step : steps) {
    const NodeKey key = get_node_key(step);
    hash.add(key[0] + (key[1] << 20U) + (key[2] << 40U));
  }
  // Patching the dimensions of a single kernel costs more than launching it directly.
  if (steps.size() == 1) {
    const auto add_dimensions = [&](const ValidatedLaunch& launch) {
      for (std::size_t axis = 0; axis < launch.grid.size(); ++axis)
        hash.add(std::uint64_t{launch.grid[axis]} << 32U | launch.block[axis]);
      hash.add(launch.shared_bytes);
    };
    if (const auto* launch = std::get_if<LaunchStep>(steps.data())) add_dimensions(launch->command->launch);
    if (const auto* transfer = std::get_if<TransferStep>(steps.data())) add_dimensions(transfer->launch);
  }
  return hash.get_value();
}

}  // namespace

bool GraphCache::try_launch(std::span<const Step> steps, StepArguments& arguments, const StreamScope& stream) {
  const std::uint64_t key = compute_key(steps);
  const StreamTracker& tracker = *stream.get_tracker();
  std::unique_lock lock(mutex_);
  ++clock_;
  std::shared_ptr<Entry> entry = claim_entry(key, steps, tracker);
  if (!entry) {
    const bool is_required = std::ranges::any_of(steps, is_control_flow);
    if (!should_instantiate(key, steps.size(), is_required)) return false;
    const bool has_capacity = evict_lru(steps.size());
    if (!has_capacity && !is_required) return false;
    lock.unlock();
    try {
      const RelaxedCapture relaxed;
      entry = std::make_shared<Entry>(context_, steps, arguments);
    } catch (const Error& error) {
      log(LogLevel::info, "A batch of {} steps runs without a graph. {}", steps.size(), error.what());
      apply_backoff(key);
      return false;
    }
    ++counters_.build_count;
    log(LogLevel::debug, "Built a graph of {} steps in {}.", steps.size(), context_.get_name());
    lock.lock();
    entry->assign(tracker, clock_);
    if (has_capacity) entries_.emplace(key, entry);
  }
  lock.unlock();
  if (entry->graph.launch(steps, arguments, stream.get_native())) {
    entry->launch_epoch.store(current_epoch, std::memory_order_release);
    ++counters_.replay_count;
    return true;
  }
  log(LogLevel::info, "The driver rejected the graph for a batch of {} steps, which runs as direct calls.",
      steps.size());
  apply_backoff(key);
  return false;
}

/// The driver serializes the launches of one `CUgraphExec`. So a stream uses its own graph, or takes over one whose
/// launches have completed.
std::shared_ptr<GraphCache::Entry> GraphCache::claim_entry(std::uint64_t key, std::span<const Step> steps,
                                                           const StreamTracker& tracker) {
  const auto [begin, end] = entries_.equal_range(key);
  auto found = std::find_if(begin, end, [&](const auto& item) { return item.second->stream_id == tracker.get_id(); });
  if (found == end) {
    found = std::find_if(begin, end, [](const auto& item) {
      return item.second->tracker->has_completed(item.second->launch_epoch.load(std::memory_order_acquire));
    });
  }
  if (found == end || !found->second->graph.matches(steps)) return nullptr;
  found->second->assign(tracker, clock_);
  return found->second;
}

/// A key has two buckets, so that sequences which share one do not keep resetting each other's count.
GraphCache::HitCounter& GraphCache::find_hit_counter(std::uint64_t key) {
  HitCounter& first = hit_counters_[key % hit_counters_.size()];
  HitCounter& second = hit_counters_[(key >> 32U) % hit_counters_.size()];
  if (first.key == key) return first;
  if (second.key == key) return second;
  return (clock_ % 3 == 0 || second.key == 0 ? second : first) = {key, 0};
}

bool GraphCache::should_instantiate(std::uint64_t key, std::size_t step_count, bool is_required) {
  // Building costs about as much as two direct submissions, plus a fixed cost that short sequences amortize slowly.
  const auto min_hit_count = is_required ? 1 : static_cast<std::int64_t>(3 + 32 / step_count);
  HitCounter& counter = find_hit_counter(key);
  if (++counter.count < min_hit_count) return false;
  counter.count = 0;
  return true;
}

bool GraphCache::evict_lru(std::size_t step_count) {
  if (step_count > max_node_count) return false;
  std::size_t node_count = step_count;
  for (const auto& [key, entry] : entries_) node_count += entry->graph.get_node_count();
  while (entries_.size() >= max_graph_count || node_count > max_node_count) {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second->last_use; });
    if (clock_ - oldest->second->last_use < min_eviction_age) return false;
    node_count -= oldest->second->graph.get_node_count();
    entries_.erase(oldest);
  }
  return true;
}

void GraphCache::apply_backoff(std::uint64_t key) {
  ++counters_.failure_count;
  const std::scoped_lock lock(mutex_);
  entries_.erase(key);
  find_hit_counter(key).count = -backoff_hit_count;
}

void GraphCache::trim(std::size_t /*max_cached_bytes*/) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& item) { return item.second->graph.uses_dropped_object(); });
}

}  // namespace cumod::detail
