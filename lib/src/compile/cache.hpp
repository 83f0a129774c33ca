#pragma once

#include <functional>

#include <cumod/compile.hpp>

#include "compile/digest.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

/// Returns the bytes in the disk cache under `key`, or else stores and returns the result of `compute`. Of all
/// concurrent threads and processes with that key, one calls `compute` while the others block; if it is stopped,
/// another calls `compute` after a timeout. I/O errors of the cache are logged and never thrown.
Bytes get_or_compute(Digest key, const std::function<Bytes()>& compute);

CacheInfo get_disk_cache_info();

/// Throws `io` if an entry cannot be deleted.
void clear_disk_cache();

}  // namespace cumod::detail
