#include "module/pooled_memfd.hpp"

#include <vector>

#include "support/locked_singleton.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t max_pooled_file_bytes = 512 << 10;
constexpr std::size_t max_pooled_file_count = 32;

struct MemfdPool {
  std::vector<std::unique_ptr<File>> free_list;
};

}  // namespace

PooledMemfd::PooledMemfd(ByteSpan content) : file_(nullptr, Recycle{content.size()}) {
  if (const LockedSingleton<MemfdPool> pool; !pool->free_list.empty()) {
    file_.reset(pool->free_list.back().release());
    pool->free_list.pop_back();
  }
  if (!file_) {
    LockedSingleton<MemfdPool>()->free_list.reserve(max_pooled_file_count);  // `Recycle` must not allocate.
    file_.reset(new File(File::create_memfd()));
  }
  file_->replace(content);
}

void PooledMemfd::Recycle::operator()(File* file) const noexcept {
  std::unique_ptr<File> owned(file);
  if (size_bytes > max_pooled_file_bytes) return;
  if (const LockedSingleton<MemfdPool> pool; pool->free_list.size() < pool->free_list.capacity())
    pool->free_list.push_back(std::move(owned));
}

}  // namespace cumod::detail
