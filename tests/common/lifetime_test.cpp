// Memory is not reused while work that was queued before its drop can access it.
#include <random>

#include "common/fixture.hpp"

namespace {

using cumod::Buffer;
using cumod::Context;
using cumod::Stream;

constexpr int late_microseconds = 30'000;
constexpr std::size_t element_count = mebibyte / sizeof(int);

/// Allocates enough that dropped memory is reused in every way, and counts the new buffers that a late write damages.
int count_overwritten_buffers(const Context& context, const Stream& stream) {
  std::vector<Buffer<int>> buffers;
  const auto add_buffers = [&](int count, bool is_stream_ordered) {
    for (int index = 0; index < count; ++index) {
      buffers.push_back(is_stream_ordered ? context.allocate<int>(element_count, stream)
                                          : context.allocate<int>(element_count));
      buffers.back().slice(0, 1).fill(7, stream);
    }
  };
  add_buffers(2, false);
  add_buffers(2, true);
  for (std::size_t factor = 24; factor < 100; factor += factor / 3)
    context.allocate<int>(factor * element_count).address();
  add_buffers(8, true);
  add_buffers(8, false);
  stream.synchronize();
  context.synchronize();
  return static_cast<int>(
      std::ranges::count_if(buffers, [](const auto& buffer) { return buffer.read_at(0, 1)[0] != 7; }));
}

TEST_CASE_FIXTURE(AnyDriver, "a buffer is not reused before a late write in any stream" * skip_under_sanitizer()) {
  for (int kind = 0; kind < context_kind_count; ++kind) {
    const Context context = create_context(kind);
    CAPTURE(context.name());
    const cumod::Module module = context.load(test::get_module_path("features.fatbin"));
    const cumod::Kernel write = module.kernel("write_late");
    const cumod::Kernel store_pointer = module.kernel("store_pointer");
    const cumod::Kernel write_indirect = module.kernel("write_indirect_late");
    const Stream allocating = context.stream({.non_blocking = true});
    const Stream blocking = context.stream();
    const ForeignStream foreign(context);
    const auto mailbox = context.allocate<int*>(1);
    const auto write_in = [&](const Stream& stream, const Buffer<int>& buffer) {
      write({.stream = stream}, buffer, -1, late_microseconds);
    };
    const std::vector<std::pair<std::string, std::function<void(const Buffer<int>&)>>> accesses{
        {"own stream", [&](const auto& buffer) { write_in(blocking, buffer); }},
        {"default stream", [&](const auto& buffer) { write_in({}, buffer); }},
        {"per-thread stream", [&](const auto& buffer) { write_in(CU_STREAM_PER_THREAD, buffer); }},
        {"foreign stream", [&](const auto& buffer) { write_in(foreign.get(), buffer.slice(0, 1)); }},
        {"destroyed stream", [&](const auto& buffer) { write_in(context.stream({.non_blocking = true}), buffer); }},
        {"destroyed foreign stream", [&](const auto& buffer) { write_in(ForeignStream(context).get(), buffer); }},
        {"batch",
         [&](const auto& buffer) {
           cumod::Batch batch(context);
           batch.launch(write, {}, buffer, -1, late_microseconds);
           batch.submit(foreign.get());
         }},
        {"pointer that a kernel stored",
         [&](const auto& buffer) {
           store_pointer({.stream = blocking}, mailbox, buffer);
           blocking.synchronize();
           write_indirect({.stream = foreign.get()}, mailbox, -1, late_microseconds);
         }},
        {"stream that cumod never saw", [&](const auto& buffer) {
           launch_natively(write.native(), ForeignStream(context).get(), buffer.slice(0, 1).data(), -1,
                           late_microseconds);
         }}};
    for (const auto& access : accesses) {
      INFO(access.first);
      context.release_dropped();
      access.second(context.allocate<int>(element_count));
      CHECK(count_overwritten_buffers(context, allocating) == 0);
    }
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a buffer is not reused before another context has used it" * skip_under_sanitizer()) {
  const Stream allocating = gpu.stream({.non_blocking = true});
  for (int kind = 1; kind < context_kind_count; ++kind) {
    const Context other = create_context(kind);
    CAPTURE(other.name());
    const Stream stream = other.stream({.non_blocking = true});
    const cumod::Kernel write = other.load(test::get_module_path("features.fatbin")).kernel("write_late");
    const auto delay = other.allocate<int>(1);
    const auto destination = other.allocate<int>(element_count);
    gpu.release_dropped();
    {
      const auto source = gpu.upload(std::vector(element_count, 5), allocating);
      allocating.synchronize();
      write({.stream = stream}, delay, 0, late_microseconds);
      cumod::copy(destination, source, stream);
    }
    CHECK(count_overwritten_buffers(gpu, allocating) == 0);
    CHECK(destination.read_at(0, 1, stream)[0] == 5);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a stream reuses its own dropped buffer without waiting" * skip_under_sanitizer()) {
  const Stream stream = gpu.stream();
  const auto seen = gpu.allocate<int*>(2);
  const cumod::Kernel store_pointer = features.kernel("store_pointer");
  gpu.release_dropped();
  for (std::size_t step = 0; step < 2; ++step) {
    const auto temporary = gpu.allocate<int>(element_count, stream);
    store_pointer({.stream = stream}, seen.slice(step, 1), temporary);
    write_late({.stream = stream}, temporary, 1, 100'000);
  }
  CHECK_FALSE(stream.wait_for(std::chrono::seconds(0)));
  const std::vector<int*> addresses = seen.download(stream);
  CHECK(addresses[0] == addresses[1]);
}

TEST_CASE_FIXTURE(AnyDriver, "a pinned buffer and the owner of a view outlive late writes" * skip_under_sanitizer()) {
  const ForeignStream stream(gpu);
  const auto result = gpu.allocate<int>(2);
  const auto memory = gpu.allocate<int>(1);
  std::weak_ptr<int> owner;
  {
    const auto pinned = gpu.allocate_pinned<int>(1);
    const auto shared = std::make_shared<int>();
    owner = shared;
    const auto view = gpu.view(memory.data(), 1, shared);
    write_late({.stream = stream.get()}, view, 3, late_microseconds);
    cumod::copy(pinned, view, stream.get());
    cumod::copy(result.slice(0, 1), pinned, stream.get());
  }
  CHECK_FALSE(owner.expired());
  gpu.release_dropped();
  CHECK(owner.expired());
  CHECK(result.read_at(0, 1)[0] == 3);
}

/// Each buffer gets a value late in one stream, which is then copied out. Premature reuse changes a copied value.
void run_random_sequence(const Context& context, unsigned seed) {
  constexpr int step_count = 600;
  const cumod::Module module = context.load(test::get_module_path("features.fatbin"));
  const cumod::Kernel write = module.kernel("write_late");
  const cumod::Kernel copy = module.kernel("copy_word");
  const ForeignStream foreign(context);
  std::array<Stream, 5> streams{context.stream(), context.stream(), context.stream({.non_blocking = true}),
                                foreign.get(), Stream()};
  const auto results = context.allocate<int>(step_count);
  const auto delay = context.allocate<int>(1);
  std::mt19937 random(seed);
  std::array<Buffer<int>, 6> retained;
  for (int step = 0; step < step_count; ++step) {
    const Stream first = streams.at(random() % streams.size());
    const Stream second = random() % 2 == 0 ? first : streams.at(random() % streams.size());
    const std::size_t count = random() % 2 == 0 ? element_count : 1 + random() % (12 * element_count);
    const auto buffer = random() % 3 == 0 ? context.allocate<int>(count) : context.allocate<int>(count, first);
    write({.stream = first}, buffer, step, static_cast<int>(random() % 100));
    context.wait(context.record(first, {.timing = false}), second);
    write({.stream = second}, delay, 0, static_cast<int>(random() % 400));
    if (random() % 8 == 0) buffer.address();
    copy({.stream = second}, results.slice(static_cast<std::size_t>(step), 1), buffer);
    if (random() % 3 == 0) retained.at(random() % retained.size()) = buffer;
    if (random() % 40 == 0) context.synchronize(streams.at(random() % streams.size()));
    if (random() % 40 == 0) streams.at(random() % 3) = context.stream({.non_blocking = random() % 2 == 0});
  }
  context.synchronize();
  int expected = 0;
  CHECK(std::ranges::count_if(results.download(), [&](int value) { return value != expected++; }) == 0);
}

TEST_CASE_FIXTURE(AnyDriver,
                  "random allocations, uses in several streams and drops keep every value" * skip_under_sanitizer()) {
  for (int kind = 0; kind < context_kind_count; ++kind) {
    const Context context = create_context(kind);
    CAPTURE(context.name());
    for (const unsigned seed : {1U, 2U}) run_random_sequence(context, seed);
  }
}

}  // namespace
