#include "support/stress.hpp"

#include <fmt/format.h>

#include <atomic>
#include <future>
#include <random>

#include "support/plugins.hpp"

namespace test {

namespace {

/// The state that the four threads of one context share.
struct ContextFixture {
  cumod::Context gpu;
  cumod::Module basics = gpu.load(get_module_path("basics.fatbin"));
  cumod::Module sequence = gpu.load(get_module_path("sequence.fatbin"));
  std::atomic<int> launch_count = 0;
};

class StressWorker {
 public:
  StressWorker(unsigned id, ContextFixture& fixture, cumod::Registry& plugins)
      : id_(id), fixture_(fixture), plugins_(plugins), random_(id + 1) {}

  std::string run(std::chrono::steady_clock::time_point deadline) {
    for (unsigned step = 0; step < 200 || std::chrono::steady_clock::now() < deadline; ++step) {
      const unsigned choice = step < 2 ? step : get_random_below(200);
      if (choice == 0) load_module();
      if (choice == 1) reload_plugin();
      (this->*std::array{&StressWorker::launch_with_shared_memory, &StressWorker::write_constant,
                         &StressWorker::submit_batch, &StressWorker::launch_plugin}
                  .at(choice % 4))();
    }
    check_result(sum_.download(stream_)[0] == expected_sum_, "the sum from shared memory");
    check_result(state_.download(stream_)[0] == expected_state_, "the checksum of the batches");
    return failures_;
  }

 private:
  unsigned get_random_below(unsigned count) { return static_cast<unsigned>(random_() % count); }
  void check_result(bool is_correct, const char* description) {
    if (!is_correct) failures_ = fmt::format("Thread {}: {} is wrong. ", id_, description);
  }

  void load_module() {
    const cumod::Module module = fixture_.gpu.load(cumod::Image::from_text(make_counter_ptx(1)));
    module.kernel("bump")({.stream = stream_});
    check_result(module.global<int>("counter").read(stream_) == 1, "the global of a new module");
  }

  void reload_plugin() {
    plugins_.add("counter", make_counter_version(static_cast<int>(get_random_below(3))));
    for (const cumod::Refusal& refusal : plugins_.refresh().refused) failures_ = refusal.error.what();
  }

  void launch_with_shared_memory() {
    const unsigned count = get_random_below(15'000);
    fixture_.basics.kernel("stage")({.block = 256, .shared_bytes = count * sizeof count, .stream = stream_}, sum_,
                                    count);
    expected_sum_ += count * (count - 1) / 2;
  }

  void write_constant() {
    constant_.write_at(1, std::array{++last_value_}, stream_);
    if (constant_.read_at(1, 1, stream_)[0] != last_value_) failures_ = fmt::format("Thread {} lost a write. ", id_);
  }

  void submit_batch() {
    batch_.write_at(constant_, 0, std::array{++last_value_});
    for (unsigned variant = 0; variant < 4; ++variant) {
      batch_.launch(fixture_.sequence.kernel(fmt::format("step<{}>", variant)), {}, state_, last_value_);
      expected_state_ = (expected_state_ ^ (last_value_ + variant + 1)) * 2654435761U + 1;
    }
    batch_.launch(bump_, {});
    ++fixture_.launch_count;
    batch_.submit(stream_);
  }

  void launch_plugin() {
    bump_({.stream = stream_});
    ++fixture_.launch_count;
  }

  unsigned id_;
  ContextFixture& fixture_;
  cumod::Registry& plugins_;
  std::minstd_rand random_;
  cumod::Stream stream_ = fixture_.gpu.stream();
  cumod::Batch batch_{fixture_.gpu};
  cumod::Kernel bump_ = plugins_.kernel(fixture_.gpu, "counter", "bump");
  cumod::Global<unsigned[]> constant_ = fixture_.sequence.global<unsigned[]>(fmt::format("constant_{:02o}", id_));
  cumod::Buffer<unsigned> sum_ = fixture_.gpu.upload(std::array{0U});
  cumod::Buffer<unsigned> state_ = fixture_.gpu.upload(std::array{0U});
  unsigned last_value_ = 0;
  unsigned expected_sum_ = 0;
  unsigned expected_state_ = 0;
  std::string failures_;
};

}  // namespace

std::string run_stress_test(std::chrono::seconds duration) {
  using cumod::Context;
  std::array<ContextFixture, 4> fixtures{
      {{Context::primary(0)}, {Context::create(0)}, {Context::create(0)}, {Context::create(0)}}};
  cumod::Registry plugins;
  plugins.add("counter", cumod::Image::from_text(make_counter_ptx(1)));
  const auto deadline = std::chrono::steady_clock::now() + duration;
  std::vector<std::future<std::string>> threads(16);
  for (unsigned id = 0; id < threads.size(); ++id) {
    threads[id] = std::async(std::launch::async,
                             [&, id] { return StressWorker(id, fixtures.at(id % 4), plugins).run(deadline); });
  }
  std::string failures;
  for (auto& thread : threads) failures += thread.get();
  for (const ContextFixture& fixture : fixtures) {
    const int counter_value = plugins.global<int>(fixture.gpu, "counter", "counter").read();
    if (counter_value != fixture.launch_count)
      failures += fmt::format("The counter is {}, but {} launches incremented it. ", counter_value,
                              fixture.launch_count.load());
  }
  return failures;
}

}  // namespace test
