#pragma once

#include <dlfcn.h>

#include "support/test.hpp"

/// A function of the real driver, which the tests do not link because they have to start without one.
#define DRIVER(name) DRIVER_SYMBOL(name)
#define DRIVER_SYMBOL(symbol) \
  reinterpret_cast<decltype(&(symbol))>(::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), #symbol))

/// The first GPU with the test modules loaded.
struct Gpu {
  cumod::Context gpu = get_shared_context();
  cumod::Module basics = gpu.load(test::get_module_path("basics.fatbin"));
  cumod::Module features = gpu.load(test::get_module_path("features.fatbin"));

  /// Starting a context takes longer than most tests.
  static cumod::Context get_shared_context() {
    static const cumod::Context context = cumod::Context::primary(0);
    return context;
  }

  template <class T>
  cumod::Buffer<T> allocate_zeros(std::size_t count) const {
    return gpu.upload(std::vector<T>(count));
  }
};

inline doctest::skip needs_sm(int sm) {
  if (std::getenv("CUMOD_TEST_SCENARIO") != nullptr) return doctest::skip();  // It decides when the driver starts.
  return doctest::skip(cumod::Context::device_count() == 0 || Gpu::get_shared_context().device().target.sm < sm);
}

/// compute-sanitizer runs one kernel at a time, and supports neither dynamic parallelism nor deliberate faults.
inline bool is_under_sanitizer() { return std::getenv("NV_SANITIZER_INJECTION_PORT_BASE") != nullptr; }
inline doctest::skip skip_under_sanitizer(int sm = 0) {
  return doctest::skip(is_under_sanitizer() || needs_sm(sm).data);
}

/// Long enough that a call which does not wait returns well before.
inline constexpr int long_microseconds = 200'000;
