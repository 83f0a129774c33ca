#pragma once

#include <memory>
#include <string>

#include "support/file.hpp"

namespace cumod::detail {

/// Validated bytes in a memfd, whose path `cuModuleLoad` takes. Small files are reused, which saves
/// allocating their pages.
class PooledMemfd {
 public:
  explicit PooledMemfd(ByteSpan content);

  std::string get_path() const { return file_->get_descriptor_path(); }

 private:
  struct Recycle {
    std::size_t size_bytes;
    void operator()(File* file) const noexcept;
  };
  std::unique_ptr<File, Recycle> file_;
};

}  // namespace cumod::detail
