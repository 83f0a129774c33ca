#pragma once

// The tests of this directory are part of both suites, so they run with the real driver and with the fake.
#include "driver/driver.hpp"
#include "support/test.hpp"

#if CUMOD_NEEDS_GPU
#include "gpu/fixture.hpp"
#else
#include "fake_driver/fake_driver.hpp"

inline bool is_under_sanitizer() { return false; }
inline doctest::skip skip_under_sanitizer() { return doctest::skip(false); }
#endif

inline constexpr std::size_t mebibyte = 1 << 20;

/// The application's own driver calls.
using cumod::detail::cuda;

/// The first GPU with modules/tests/features.cu loaded. The fake driver runs work only when the host waits for it.
struct AnyDriver {
#if CUMOD_NEEDS_GPU
  cumod::Context gpu = Gpu::get_shared_context();
#else
  AnyDriver() { fake_driver::set_busy(true); }

  fake_driver::Session session;
  cumod::Context gpu = cumod::Context::primary(0);
#endif
  cumod::Module features = gpu.load(test::get_module_path("features.fatbin"));
  cumod::Kernel write_late = features.kernel("write_late");
  cumod::Kernel copy_word = features.kernel("copy_word");

  /// The contexts that `gpu` stands for: primary, created, green and borrowed.
  static constexpr int context_kind_count = 4;
  cumod::Context create_context(int kind) const {
    if (kind == 1) return cumod::Context::create(0);
    if (kind == 2) return cumod::Context::partition(0, 4)[1];
    return kind == 3 ? cumod::Context::borrow(gpu.native()) : gpu;
  }
};

/// A non-blocking stream that the application creates and destroys.
class ForeignStream {
 public:
  explicit ForeignStream(const cumod::Context& context) {
    const auto scope = context.push_current();
    cuda().cuStreamCreateWithPriority(&stream_, CU_STREAM_NON_BLOCKING, 0);
  }
  ForeignStream(const ForeignStream&) = delete;
  ForeignStream& operator=(const ForeignStream&) = delete;
  ~ForeignStream() { cuda().cuStreamDestroy.call_unchecked(stream_); }

  CUstream get() const { return stream_; }

 private:
  CUstream stream_ = nullptr;
};

/// Launches one thread of `function` without cumod.
template <class... Values>
void launch_natively(CUfunction function, CUstream stream, Values... values) {
  std::array<void*, sizeof...(Values)> arguments{&values...};
  cuda().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr);
}
