#include "compile/result_cache.hpp"

#include <map>
#include <mutex>

namespace cumod::detail {

/// The code objects that were compiled from one input.
class CompileResultCache {
 public:
  const Lazy<CodePointer>& get_entry(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Lazy<CodePointer>> entries_;
};

CodePointer get_or_compile(const CodeState& input, const std::string& key,
                           const std::function<CodePointer()>& compile) {
  const auto& cache = input.get_result_cache_slot().get([] { return std::make_shared<CompileResultCache>(); });
  return cache->get_entry(key).get(compile);
}

}  // namespace cumod::detail
