#pragma once

#include <memory>

#include <cumod/context.hpp>
#include <cumod/export.hpp>

namespace cumod {
namespace detail {

class Recording;
class BatchResults;

/// The bytes of one recorded read.
struct CUMOD_EXPORT PendingBytes {
  std::shared_ptr<BatchResults> results;
  std::size_t offset = 0;
  std::size_t size_bytes = 0;

  bool is_ready() const;
  /// Throws `invalid_argument` unless `destination` has `size_bytes`.
  void copy_to(std::span<std::byte> destination) const;
};

template <class T>
struct PendingElement : ElementOf<T> {};
template <class T>
struct PendingElement<std::vector<T>> {
  using Type = T;
};

}  // namespace detail

/// The result of a read, or the number of passes of a loop, that a `Batch` recorded. Thread-safe once the batch was
/// submitted.
template <class T>
class Pending {
 public:
  Pending() = default;

  /// Returns whether the read has completed, so that `get` does not block. Does not block. Throws `context_lost`.
  [[nodiscard]] bool ready() const { return bytes_.is_ready(); }

  /// Blocks until the batch has completed, and returns the value. Throws `invalid_argument` if the batch was not
  /// submitted, and any asynchronous error from earlier work: `context_lost` or `child_launch_failed`.
  T get() const {
    const auto fill = [&](void* destination) {
      bytes_.copy_to({static_cast<std::byte*>(destination), bytes_.size_bytes});
    };
    if constexpr (detail::BitwiseCopyable<T>) {
      return detail::make_filled_value<T>(fill);
    } else {
      using Element = typename T::value_type;
      return detail::make_filled_vector<Element>(bytes_.size_bytes / sizeof(Element), fill);
    }
  }

  /// Copies the value to `destination`. Blocks and throws like `get`, and throws `invalid_argument` unless
  /// `destination` has the size of the read.
  template <detail::WritableRangeOf<typename detail::PendingElement<T>::Type> Range>
  void read_into(Range&& destination) const {
    bytes_.copy_to(std::as_writable_bytes(std::span(std::ranges::data(destination), std::ranges::size(destination))));
  }

  /// Copies a single value to `destination`. Blocks and throws like `get`.
  void read_into(T& destination) const requires detail::BitwiseCopyable<T> {
    bytes_.copy_to(std::as_writable_bytes(std::span(std::addressof(destination), 1)));
  }

 private:
  friend class Batch;
  explicit Pending(detail::PendingBytes bytes) : bytes_(std::move(bytes)) {}
  detail::PendingBytes bytes_;
};

/// Records work for one context. `submit` has the effect of the equivalent direct calls in order. It replays repeated
/// sequences as CUDA graphs and coalesces small transfers.
///
/// Recording a call validates it, copies its values and retains its handles. An invalid call throws like the direct
/// call and leaves the batch unchanged. One thread at a time may use a batch; different batches are independent.
class CUMOD_EXPORT Batch {
 public:
  /// Creates an empty batch for `context`. If `context` has no module yet, it blocks for running kernels.
  explicit Batch(const Context& context);
  Batch(Batch&&) noexcept;
  Batch& operator=(Batch&&) noexcept;
  /// Discards the calls that were not submitted.
  ~Batch();

  /// Records a launch of `kernel` with the arguments `values`. `launch.stream` must not be set; `submit` takes it.
  template <class... Values>
  void launch(const Kernel& kernel, const Launch& launch, const Values&... values) {
    const std::array<detail::Argument, sizeof...(Values)> arguments{detail::to_argument(values)...};
    add_launch(kernel, launch, arguments);
  }

  /// Records a launch of a typed `kernel`, and converts `values` to its parameter types.
  template <class... Parameters, class... Values>
  void launch(const TypedKernel<void(Parameters...)>& kernel, const Launch& launch, const Values&... values) {
    static_assert(std::is_invocable_v<decltype(kernel), const Launch&, const Values&...>,
                  "The arguments do not match the kernel's signature.");
    this->launch(static_cast<const Kernel&>(kernel), launch, detail::convert_argument<Parameters>(values)...);
  }

  /// Records a launch of `kernel` with a run-time list of `arguments`.
  void launch(const Kernel& kernel, const Launch& launch, const Arguments& arguments);

  /// Records a write of `value` to `global`.
  template <class T>
  void write(const Global<T>& global, const typename Global<T>::Value& value) {
    if constexpr (std::is_array_v<T>) {
      add_write(global, value.data(), {0, value.size(), sizeof(typename Global<T>::Element), true});
    } else {
      add_write(global, &value, {0, 1, sizeof(T), true});
    }
  }

  /// Records a write of `values` to all of `destination`, which must have the same size.
  template <class T, detail::RangeOf<T> Range>
  void write(const Elements<T>& destination, const Range& values) {
    add_write(destination, std::ranges::data(values), {0, std::ranges::size(values), sizeof(T), true});
  }

  /// Records a write of `values` to `destination`, starting at the element index `first`.
  template <class T, detail::RangeOf<T> Range>
  void write_at(const Elements<T>& destination, std::size_t first, const Range& values) {
    add_write(destination, std::ranges::data(values), {first, std::ranges::size(values), sizeof(T)});
  }

  /// Records a read of `global`.
  template <class T>
  Pending<typename Global<T>::Value> read(const Global<T>& global) {
    if constexpr (std::is_array_v<T>) {
      return read_at(global, 0, global.size());
    } else {
      return Pending<T>(add_read(global, {0, 1, sizeof(T), true}));
    }
  }

  /// Records a read of all elements of `buffer`.
  template <class T>
  Pending<std::vector<T>> read(const Buffer<T>& buffer) {
    return read_at(buffer, 0, buffer.size());
  }

  /// Records a read of `count` elements of `source`, starting at the element index `first`.
  template <class T>
  Pending<std::vector<T>> read_at(const Elements<T>& source, std::size_t first, std::size_t count) {
    return Pending<std::vector<T>>(add_read(source, {first, count, sizeof(T)}));
  }

  /// Records a copy of `source` to `destination`, which must have the same size. Pinned memory is accessed when the
  /// copy executes.
  void copy(const Memory& destination, const Memory& source);

  /// Records a write of `value` to every element of `destination`.
  template <class T>
  void fill(const Elements<T>& destination, const std::type_identity_t<T>& value) {
    add_fill(destination, std::as_bytes(std::span(&value, 1)));
  }

  /// Records a launch of `graph`. Throws `wrong_context` unless it was captured in the batch's context.
  void launch(const Graph& graph);

  /// Records a loop on the device. Before each pass it tests `condition`, which holds one `int`, and it ends when that
  /// is 0 or after `max_iterations` passes. `record_body` is called once, now, to record the body in this batch; a read
  /// in it throws `invalid_argument`. If `record_body` throws, the batch is unchanged.
  ///
  /// Returns the number of passes, which inside another loop is the sum over the passes of that loop.
  Pending<std::int64_t> repeat_while(const Elements<int>& condition, std::int64_t max_iterations,
                                     const std::function<void()>& record_body);

  /// Records a body that executes once if `condition` is not 0. Otherwise it is like `repeat_while`.
  Pending<std::int64_t> run_if(const Elements<int>& condition, const std::function<void()>& record_body);

  /// Records `branch_count` branches that may overlap, each in its own order. They start after the preceding calls, and
  /// the following calls wait for all of them. `record_branch` is called now with each index from 0. Throws
  /// `invalid_argument`, with the batch unchanged, if a write, copy or fill in one branch overlaps memory that a call
  /// other than a launch accesses in another.
  void run_concurrently(std::size_t branch_count, const std::function<void(std::size_t index)>& record_branch);

  /// Returns the number of recorded calls, including those in bodies.
  [[nodiscard]] std::size_t size() const;
  /// Discards all recorded calls.
  void clear();

  /// Queues the recorded calls in `stream` and empties the batch. It blocks only if the pinned staging memory is
  /// exhausted, if a parent has to raise `Limit::pending_launches`, or for a loop or condition whose body cannot be in
  /// a graph. Throws `wrong_context` for a stream of another context, and under stream capture `capture` for a read or
  /// such a body; then nothing is queued and the batch is unchanged.
  void submit(const Stream& stream = {});

 private:
  detail::Recording& get_recording() const;
  void add_launch(const Kernel& kernel, const Launch& launch, std::span<const detail::Argument> arguments);
  void add_write(const Memory& destination, const void* values, const detail::ElementRange& range);
  void add_fill(const Memory& destination, std::span<const std::byte> pattern);
  detail::PendingBytes add_read(const Memory& source, const detail::ElementRange& range);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cumod
