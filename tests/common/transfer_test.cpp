// Pageable and pinned transfers, views, and the stream functions.
#include <numeric>

#include "common/fixture.hpp"

namespace {

using cumod::Context;
using cumod::Stream;
using namespace std::chrono_literals;

constexpr int blocking_microseconds = 300'000;

std::vector<int> make_sequence(std::size_t count, int first = 1) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

static_assert(std::ranges::contiguous_range<const cumod::PinnedBuffer<float>>);

TEST_CASE_FIXTURE(AnyDriver, "pageable data of every size class arrives whole, in every kind of context") {
  for (int kind = 0; kind < context_kind_count; ++kind) {
    const Context context = create_context(kind);
    const ForeignStream foreign(context);
    const std::array<Stream, 3> streams{context.stream(), Stream(), foreign.get()};
    std::size_t index = 0;
    for (const std::size_t count : {0U, 1U, 1024U, 1025U, 32'768U, 32'769U, 300'001U, 1'048'576U, 2'500'003U}) {
      INFO(context.name(), ", ", count, " elements");
      const Stream& stream = streams.at((++index + static_cast<std::size_t>(kind)) % streams.size());
      std::vector<int> values = make_sequence(count);
      const auto buffer = context.upload(values, stream);
      std::ranges::fill(values, -1);
      buffer.read_into(values, stream);
      CHECK((values == make_sequence(count)));
    }
  }
}

TEST_CASE_FIXTURE(AnyDriver,
                  "a write returns behind a running kernel, and its source may be reused" * skip_under_sanitizer()) {
  const Stream stream = gpu.stream();
  const auto pinned = gpu.allocate_pinned<int>(mebibyte);
  const auto buffer = gpu.allocate<int>(3 * mebibyte);
  const cumod::Surface surface = gpu.surface<int>(1024, 1024);
  std::vector<int> pageable = make_sequence(mebibyte);
  std::ranges::copy(pageable, pinned.begin());
  write_late({.stream = stream}, buffer, 0, blocking_microseconds);
  const cumod::Event kernel_end = stream.record();
  buffer.write_at(0, pageable, stream);
  buffer.write_at(mebibyte, pinned, stream);
  buffer.write_at(2 * mebibyte, std::span(pinned).first(1), stream);
  surface.write(pageable, stream);
  CHECK_FALSE(kernel_end.done());
  std::ranges::fill(pageable, -1);
  std::ranges::fill(pinned, -1);
  CHECK((buffer.read_at(0, mebibyte, stream) == make_sequence(mebibyte)));
  CHECK((buffer.read_at(mebibyte, mebibyte, stream) == make_sequence(mebibyte)));
  CHECK(buffer.read_at(2 * mebibyte, 1, stream)[0] == 1);
  CHECK((surface.download<int>(stream) == make_sequence(mebibyte)));
}

TEST_CASE_FIXTURE(AnyDriver, "pinned buffers are copied in both directions without blocking" * skip_under_sanitizer()) {
  for (const std::size_t count : {3U, 1'000'000U}) {
    const Stream stream = gpu.stream();
    const auto input = gpu.allocate_pinned<int>(count);
    const std::array outputs{gpu.allocate_pinned<int>(count), gpu.allocate_pinned<int>(count)};
    const std::array buffers{gpu.allocate<int>(count), gpu.allocate<int>(count)};
    cumod::Batch batch(gpu);
    std::iota(input.begin(), input.end(), 1);
    write_late({.stream = stream}, input, 42, blocking_microseconds / 3);
    const cumod::Event kernel_end = stream.record();
    cumod::copy(buffers[0], input, stream);
    cumod::copy(outputs[0], buffers[0], stream);
    batch.copy(buffers[1], input);
    batch.copy(outputs[1], buffers[1]);
    batch.submit(stream);
    CHECK_FALSE(kernel_end.done());
    stream.synchronize();
    std::vector<int> expected = make_sequence(count);
    expected[0] = 42;
    for (const auto& output : outputs) CHECK(std::ranges::equal(output, expected));
  }
}

TEST_CASE_FIXTURE(AnyDriver, "a pinned buffer is a range, has slices, and serves every context") {
  cumod::PinnedBuffer<int> pinned = gpu.allocate_pinned<int>(100'000);
  std::iota(pinned.begin(), pinned.end(), 0);
  CHECK(pinned.slice(5, 2)[1] == 6);
  CHECK_ERROR(pinned.slice(99'999, 2), invalid_argument, "a pinned buffer of 400000 bytes");
  CHECK_ERROR(cumod::copy(gpu.allocate<int>(1), pinned), invalid_argument, "400000");
  const Context other = Context::create(0);
  const auto remote = other.upload(pinned);
  other.load(test::get_module_path("features.fatbin")).kernel("copy_word")({}, remote, pinned.slice(9, 1));
  cumod::copy(pinned, remote);
  gpu.synchronize();
  CHECK(pinned[0] == 9);
  remote.fill(4);
  remote.read_into(pinned);
  CHECK(std::ranges::count(pinned, 4) == 100'000);
  pinned.fill(5);
  pinned.write_at(1, std::array{6});
  CHECK(pinned.read_at(0, 3) == std::vector{5, 6, 5});
  const cumod::PinnedBuffer<int> moved = std::move(pinned);
  CHECK(moved.size() == 100'000);
  CHECK(gpu.allocate_pinned<int>(0).size() == 0);
  CHECK(std::ranges::empty(cumod::PinnedBuffer<int>()));
}

TEST_CASE_FIXTURE(AnyDriver, "read_into fills existing memory from buffers, globals and pending reads") {
  const cumod::Module basics = gpu.load(test::get_module_path("basics.fatbin"));
  const auto buffer = gpu.upload(std::array{1, 2, 3});
  const auto weights = basics.global<std::array<float, 9>>("weights");
  basics.global<int>("counter").write(7);
  basics.global<int>("bias").write(3);
  weights.write(std::array<float, 9>{1, 2});
  std::array<int, 4> values{};
  std::array<float, 9> floats{};
  int scalar = 0;
  buffer.read_into(std::span(values).first(3));
  basics.global<int>("counter").read_into(scalar);
  weights.read_into(floats);
  CHECK(values == std::array{1, 2, 3, 0});
  CHECK(scalar == 7);
  CHECK(floats[1] == 2);
  CHECK_ERROR(buffer.read_into(values), invalid_argument, "4 elements", "holds 3 elements");

  cumod::Batch batch(gpu);
  const auto pending_values = batch.read(buffer);
  const auto pending_scalar = batch.read(basics.global<int>("bias"));
  const auto pending_floats = batch.read(weights);
  batch.submit();
  std::vector<float> more_floats(9);
  pending_values.read_into(std::span(values).last(3));
  pending_scalar.read_into(scalar);
  pending_floats.read_into(more_floats);
  CHECK(values == std::array{1, 1, 2, 3});
  CHECK(scalar == 3);
  CHECK(more_floats[1] == 2);
  CHECK_ERROR(pending_values.read_into(values), invalid_argument, "(16 bytes)", "(12 bytes)");
}

TEST_CASE_FIXTURE(AnyDriver, "transfers larger than the staging budget arrive whole" *
                                 doctest::skip(sanitized_build || is_under_sanitizer())) {
  const std::vector<int> values = make_sequence(70 * mebibyte + 1);
  const Stream stream = gpu.stream();
  const auto buffer = gpu.allocate<int>(values.size());
  std::vector<int> result(values.size());
  write_late({.stream = stream}, buffer, 0, blocking_microseconds);
  buffer.write(values, stream);
  buffer.read_into(result, stream);
  CHECK((result == values));
  cumod::Batch batch(gpu);
  batch.fill(buffer, 0);
  batch.write(buffer.slice(1, values.size() - 1), std::span(values).first(values.size() - 1));
  const auto pending = batch.read(buffer);
  batch.submit(stream);
  pending.read_into(result);
  CHECK((result == make_sequence(values.size(), 0)));
#if !CUMOD_NEEDS_GPU
  CHECK(fake_driver::get_pinned_bytes() <= 256 * mebibyte);
#endif
}

TEST_CASE_FIXTURE(AnyDriver, "view checks every byte of its range") {
  const auto scope = gpu.push_current();
  std::array<CUdeviceptr, 3> addresses{};
  for (CUdeviceptr& address : addresses) cuda().cuMemAlloc(&address, 2 * mebibyte);
  std::ranges::sort(addresses);
  cuda().cuMemFree(addresses[1]);
  CHECK(gpu.view<char>(addresses[0] + 8, 2 * mebibyte - 8).size() == 2 * mebibyte - 8);
  CHECK_ERROR(gpu.view<char>(addresses[0], addresses[2] + 1 - addresses[0]), invalid_argument, "freed or unmapped");
  CHECK_ERROR(gpu.view<char>(addresses[1], 1), invalid_argument, "offset 0");
  CHECK_ERROR(gpu.view(addresses.data(), 1), invalid_argument, "pageable");
  cuda().cuMemFree(addresses[0]);
  cuda().cuMemFree(addresses[2]);

  gpu.release_dropped();
  const auto pinned = gpu.allocate_pinned<int>(4);
  const auto buffer = gpu.upload(std::array{1, 2});
  CHECK(gpu.view(pinned.data(), 4).size() == 4);
  CHECK(gpu.view(buffer.data() + 1, 1).download() == std::vector{2});
  CHECK(gpu.view(features.global<int>("late_value").data(), 1).size() == 1);
  CHECK_ERROR(gpu.view(buffer.data(), 100'000), invalid_argument, "400000 bytes");
  int* const dropped = gpu.allocate<int>(4).data();
  CHECK_ERROR(gpu.view(dropped, 4), invalid_argument, "dropped");
}

TEST_CASE_FIXTURE(AnyDriver, "view rejects the memory of another context") {
  const Context other = Context::create(0);
  const auto pooled = other.allocate<int>(1);
  CUdeviceptr plain = 0;
  const auto scope = other.push_current();
  cuda().cuMemAlloc(&plain, sizeof(int));
  CHECK_ERROR(gpu.view(pooled.data(), 1), wrong_context, other.name(), gpu.name());
  CHECK_ERROR(gpu.view<int>(plain, 1), wrong_context, other.name());
  CHECK(other.view<int>(plain, 1).size() == 1);
  CHECK(Context::partition(0, 2)[0].view(gpu.allocate<int>(1).data(), 1).size() == 1);
  cuda().cuMemFree(plain);
}

TEST_CASE_FIXTURE(AnyDriver, "wait_for reports a timeout, and then completion" * skip_under_sanitizer()) {
  const Stream stream = gpu.stream();
  const auto out = gpu.allocate<int>(1);
  write_late({.stream = stream}, out, 1, blocking_microseconds);
  const cumod::Event event = stream.record();
  const auto start = std::chrono::steady_clock::now();
  CHECK_FALSE(stream.wait_for(5ms));
  CHECK_FALSE(event.wait_for(5ms));
  CHECK_FALSE(gpu.wait_for(-1s));
  CHECK(std::chrono::steady_clock::now() - start >= 10ms);
#if !CUMOD_NEEDS_GPU
  fake_driver::set_busy(false);
#endif
  CHECK(stream.wait_for(std::chrono::hours::max()));
  CHECK(event.wait_for(0s));
  CHECK(gpu.wait_for(10s, stream.native()));
  CHECK_ERROR(stream.record({.timing = false}).since(event), invalid_argument, "EventOptions::timing");
}

TEST_CASE_FIXTURE(AnyDriver, "a non-blocking stream is not ordered with the default stream" * skip_under_sanitizer()) {
  for (const int kind : {0, 2}) {
    const Context context = create_context(kind);
    const Stream stream = context.stream({.non_blocking = true});
    const cumod::Kernel write = context.load(test::get_module_path("features.fatbin")).kernel("write_late");
    const auto out = context.upload(std::array{1});
    context.synchronize();
    write({.stream = stream}, out, 2, blocking_microseconds);
    CHECK(out.download()[0] == 1);
    CHECK(out.download(stream)[0] == 2);
  }
}

TEST_CASE_FIXTURE(AnyDriver, "push_current nests and restores the previous context") {
  const auto get_current = [] { return cumod::detail::call_for_result(cuda().cuCtxGetCurrent); };
  CUcontext before = get_current();
  const Context partition = Context::partition(0, 2)[0];
  {
    const auto outer = gpu.push_current();
    {
      const auto inner = partition.push_current();
      CHECK(get_current() == partition.native());
    }
    CHECK(get_current() == gpu.native());
  }
  CHECK(get_current() == before);
}

}  // namespace
