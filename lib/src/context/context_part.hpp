#pragma once

#include <memory>

#include "support/lazy.hpp"

namespace cumod::detail {

class ContextState;

/// State that a higher layer keeps with a context.
class ContextPart {
 public:
  ContextPart() = default;
  ContextPart(const ContextPart&) = delete;
  ContextPart& operator=(const ContextPart&) = delete;
  virtual ~ContextPart() = default;

  /// Releases unused resources, and keeps at most `max_cached_bytes` of them. The root context is current.
  virtual void trim(std::size_t /*max_cached_bytes*/) {}

  /// Releases the driver objects that would outlive a borrowed context's use, or a context that was reset.
  virtual void close() {}
};

/// Holds one `Part`, which it creates on first use. Only `get` and `find` need the complete type.
template <class Part>
class PartSlot {
 public:
  Part& get(ContextState& context) const {
    return static_cast<Part&>(*part_.get([&] { return std::make_unique<Part>(context); }));
  }

  /// Null before the first `get`.
  Part* find() const { return static_cast<Part*>(find_base()); }
  ContextPart* find_base() const { return part_.peek() != nullptr ? part_.peek()->get() : nullptr; }

  void reset() {
    if (part_.peek() != nullptr) part_.peek()->reset();
  }

 private:
  Lazy<std::unique_ptr<ContextPart>> part_;
};

}  // namespace cumod::detail
