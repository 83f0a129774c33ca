#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

namespace cumod::detail {

/// A library opened at run time. It is never closed: NVIDIA's libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  /// On failure, `dlerror()` says why.
  static std::optional<SharedLibrary> open(const std::string& name) {
    void* handle = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    return handle != nullptr ? std::optional(SharedLibrary(handle)) : std::nullopt;
  }

  /// Returns whether the library has the symbol.
  template <class Function>
  bool find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(::dlsym(handle_, symbol));
    return function != nullptr;
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* handle_;
};

}  // namespace cumod::detail
