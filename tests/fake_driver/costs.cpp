#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>

#include "fake_driver/state.hpp"

fake_driver::Costs fake_driver::get_costs() { return thread_costs; }

// The sanitizers bring their own, with which the counts stay 0.
#ifndef CUMOD_SANITIZED
void* operator new(std::size_t size) {
  ++fake_driver::thread_costs.allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

extern "C" int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real = reinterpret_cast<int (*)(pthread_mutex_t*)>(::dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++fake_driver::thread_costs.locks;
  return real(mutex);
}
#endif
