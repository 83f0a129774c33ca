#include <numeric>
#include <random>

#include "api/handles.hpp"
#include "common/fixture.hpp"

namespace {

using cumod::Batch;
using cumod::Context;
using Bytes = std::vector<unsigned char>;

/// Two modules and some buffers, on which random calls are made directly or through a batch. The direct calls test
/// conditions on the host, and run branches one after another.
class RandomWorkload {
 public:
  RandomWorkload(const Context& context, bool is_batched, bool has_control_flow)
      : has_control_flow_(has_control_flow),
        stream_(context.stream()),
        sums_(context.upload(std::vector<unsigned>(1 + max_branch_count))),
        conditions_(context.allocate<int>(4096)) {
    if (is_batched) batch_.emplace(context);
    for (int copy = 0; copy < 2; ++copy) {
      const cumod::Module module = context.load(test::get_module_path("sequence.fatbin"));
      hash_globals_.push_back(module.kernel("hash_globals"));
      steps_.insert(steps_.end(), {module.kernel("step<0>"), module.kernel("step<1>")});
      decrement_ = module.kernel("decrement");
      for (const char* space : {"device", "constant"}) {
        for (int number = 0; number < 64; ++number)
          small_.emplace_back(module.global(fmt::format("{}_{:02o}", space, number)));
      }
      if (copy == 1) module.global("constant_40").address();  // Splits the merged writes of one module.
      large_.emplace_back(module.global("constant_bytes"));
      large_.emplace_back(module.global("device_bytes"));
    }
    large_.push_back(context.upload(Bytes(700'000)));
    graph_ = context.capture([&](CUstream stream) { launch_graph_kernel(stream); });
  }

  /// `structure_seed` decides the calls and their ranges, and `value_seed` the rest.
  void run(unsigned structure_seed, unsigned value_seed) {
    structure_random_.seed(structure_seed);
    value_random_.seed(value_seed);
    condition_count_ = 0;
    generate_sequence({})();
    launch(hash_globals_[structure_seed % 2], {.block = 256}, sums_, value_seed);
    if (batch_) batch_->submit(stream_);
  }

  /// Returns a checksum of every read and of all memory, and the number of passes of every loop.
  std::vector<std::size_t> collect_results() {
    for (const auto& pending : pending_reads_) add_checksum(pending.get());
    for (const auto* all : {&small_, &large_}) {
      for (const auto& memory : *all) add_checksum(memory.download());
    }
    for (const unsigned sum : sums_.download()) results_.push_back(sum);
    for (const auto& count : pass_counts_) results_.push_back(static_cast<std::size_t>(count->get()));
    return results_;
  }

 private:
  using Action = std::function<void()>;
  static constexpr std::size_t max_branch_count = 4;

  struct Scope {
    int depth = 0;
    bool is_conditional = false;
    std::optional<std::size_t> branch{};  ///< Each branch has its own sum and every fourth small global.
  };

  struct PassCount {
    std::optional<cumod::Pending<std::int64_t>> pending;
    std::int64_t host_count = 0;

    std::int64_t get() const { return pending ? pending->get() : host_count; }
  };

  std::size_t choose_index(std::size_t count) { return structure_random_() % count; }
  unsigned generate_value() { return static_cast<unsigned>(value_random_()); }
  void add_checksum(const Bytes& bytes) {
    results_.push_back(std::hash<std::string>()(test::to_text(std::as_bytes(std::span(bytes)))));
  }

  cumod::Buffer<unsigned char> choose_range(const Scope& scope) {
    const std::size_t index = choose_index(small_.size());
    const auto& memory = scope.branch           ? small_[index - index % max_branch_count + *scope.branch]
                         : choose_index(4) == 0 ? large_[choose_index(large_.size())]
                                                : small_[index];
    if (memory.size() == 64 && choose_index(2) == 0) return memory;
    const std::size_t max_count = choose_index(30) == 0 ? 1 << 20 : 3000;
    const std::size_t count = choose_index(std::min(memory.size(), max_count) + 1);
    return memory.slice(choose_index(memory.size() - count + 1), count);
  }

  template <class... Values>
  void launch(const cumod::Kernel& kernel, cumod::Launch config, const Values&... values) {
    if (batch_) return batch_->launch(kernel, config, values...);
    config.stream = stream_;
    kernel(config, values...);
  }

  void launch_graph_kernel(const cumod::Stream& stream) const { steps_[0]({.stream = stream}, sums_, 77U); }

  template <class T>
  Action generate_fill(const Scope& scope, const T& pattern) {
    const auto bytes = choose_range(scope);
    const cumod::Buffer<T> memory(bytes.slice(0, bytes.size() / sizeof(T) * sizeof(T)));
    return [=, this] { batch_ ? batch_->fill(memory, pattern) : memory.fill(pattern, stream_); };
  }

  /// Does not call `address()`, which would stop batches from merging the writes to constants.
  static bool are_overlapping(const cumod::Memory& first, const cumod::Memory& second) {
    const auto get_address = [](const cumod::Memory& memory) {
      return cumod::detail::get_shared_state(memory)->current->value;
    };
    return std::max(get_address(first), get_address(second)) - std::min(get_address(first), get_address(second)) <
           first.size_bytes();
  }

  Action generate_call(std::size_t kind, const Scope& scope) {
    const unsigned value = generate_value();
    if (kind == 0 || (kind == 1 && scope.branch)) {
      const cumod::Kernel kernel = steps_[choose_index(steps_.size())];
      const auto sum = sums_.slice(scope.branch ? 1 + *scope.branch : 0, 1);
      return [=, this] { launch(kernel, {.grid = 1 + value % 3}, sum, value); };
    }
    if (kind == 1)
      return [=, this, kernel = hash_globals_[choose_index(2)]] { launch(kernel, {.block = 64}, sums_, value); };
    if (kind <= 3 || (kind == 4 && scope.is_conditional)) {
      const auto memory = choose_range(scope);
      Bytes content(memory.size());
      std::iota(content.begin(), content.end(), value);
      return [=, this] { batch_ ? batch_->write(memory, content) : memory.write(content, stream_); };
    }
    if (kind == 4) {
      return [this, memory = choose_range(scope)] {
        batch_ ? pending_reads_.push_back(batch_->read(memory)) : add_checksum(memory.download(stream_));
      };
    }
    if (kind == 5) {
      const auto destination = choose_range(scope);
      const std::size_t size = destination.size() - (destination.size() == 1 << 20 ? 1 : 0);
      const auto source = large_[1 + 2 * choose_index(2)].slice(choose_index(2), size);
      if (destination.size() != size || are_overlapping(destination, source)) return [] {};
      return [=, this] { batch_ ? batch_->copy(destination, source) : cumod::copy(destination, source, stream_); };
    }
    const std::size_t width = choose_index(3);
    if (width == 0) return generate_fill(scope, value);
    return width == 1 ? generate_fill(scope, std::array{value, 1U, 2U})
                      : generate_fill(scope, std::array{value, 1U, 2U, 3U});
  }

  Action generate_conditional(Scope scope, bool is_loop) {
    const auto condition = conditions_.slice(condition_count_++, 1);
    const std::array initial_value{static_cast<int>(generate_value() % 4)};
    const std::int64_t max_pass_count = is_loop ? generate_value() % 4 : 1;
    const auto count = pass_counts_.emplace_back(std::make_shared<PassCount>());
    scope.is_conditional = true;
    const Action body = [=, this, sequence = generate_sequence(scope)] {
      sequence();
      launch(decrement_, {}, condition);
    };
    return [=, this] {
      if (batch_) {
        batch_->write(condition, initial_value);
        count->pending =
            is_loop ? batch_->repeat_while(condition, max_pass_count, body) : batch_->run_if(condition, body);
        return;
      }
      condition.write(initial_value, stream_);
      for (std::int64_t pass = 0; pass < max_pass_count && condition.download(stream_)[0] != 0; ++pass) {
        body();
        ++count->host_count;
      }
    };
  }

  Action generate_fork(Scope scope) {
    std::vector<Action> branches(choose_index(max_branch_count + 1));
    for (std::size_t index = 0; index < branches.size(); ++index) {
      scope.branch = index;
      branches[index] = choose_index(6) == 0 ? Action([] {}) : generate_sequence(scope);
    }
    return [=, this] {
      if (batch_) return batch_->run_concurrently(branches.size(), [&](std::size_t index) { branches[index](); });
      for (const Action& branch : branches) branch();
    };
  }

  Action generate_sequence(Scope scope) {
    constexpr std::size_t call_kind_count = 7;
    const bool is_outermost = scope.depth++ == 0;
    std::vector<Action> actions;
    for (std::size_t group_count = 1 + choose_index(is_outermost ? 12 : 4); group_count > 0; --group_count) {
      const std::size_t kind = choose_index(call_kind_count + (has_control_flow_ && scope.depth <= 3 ? 4 : 0));
      if (kind < call_kind_count) {
        for (std::size_t count = 1 + choose_index(is_outermost && choose_index(8) == 0 ? 200 : 4); count > 0; --count)
          actions.push_back(generate_call(kind, scope));
      } else if (kind <= call_kind_count + 1 || scope.branch) {
        actions.push_back(generate_conditional(scope, kind != call_kind_count));
      } else if (kind == call_kind_count + 2) {
        actions.push_back(generate_fork(scope));
      } else {
        actions.emplace_back([this] { batch_ ? batch_->launch(graph_) : launch_graph_kernel(stream_); });
      }
    }
    return [actions] {
      for (const Action& action : actions) action();
    };
  }

  bool has_control_flow_;
  cumod::Stream stream_;
  cumod::Buffer<unsigned> sums_;
  cumod::Buffer<int> conditions_;
  std::size_t condition_count_ = 0;
  std::optional<Batch> batch_;
  std::vector<cumod::Kernel> hash_globals_, steps_;
  cumod::Kernel decrement_;
  cumod::Graph graph_;
  std::vector<cumod::Buffer<unsigned char>> small_, large_;
  std::minstd_rand structure_random_, value_random_;
  std::vector<cumod::Pending<Bytes>> pending_reads_;
  std::vector<std::shared_ptr<PassCount>> pass_counts_;
  std::vector<std::size_t> results_;
};

void check_equivalence(const Context& gpu, bool has_control_flow) {
  for (const Context& context : {gpu, Context::partition(0, 2)[0]}) {
    const cumod::ContextStatistics before = context.get_statistics();
    const bool is_short = is_under_sanitizer() || !CUMOD_NEEDS_GPU;
    std::array workloads{RandomWorkload(context, false, has_control_flow),
                         RandomWorkload(context, true, has_control_flow)};
    for (RandomWorkload& workload : workloads) {
      for (unsigned step = 1; step <= (is_short ? 100U : 1200U); ++step) {
        workload.run(7919 * (step % 5 == 0 ? step : 1 + step % (is_short ? 3 : 23)), 104729 * step);
      }
    }
    CHECK((workloads[0].collect_results() == workloads[1].collect_results()));
    CHECK(context.get_statistics().graph_build_count - before.graph_build_count >= (is_short ? 2 : 20));
    CHECK(context.get_statistics().graph_failure_count == before.graph_failure_count);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "random sequences have the same effect batched as one by one") {
  check_equivalence(gpu, false);
}

TEST_CASE_FIXTURE(AnyDriver,
                  "random loops, conditions, branches and graphs have the effect of host-side control flow") {
  check_equivalence(gpu, true);
}

}  // namespace
