#include "registry/transaction_lock.hpp"

#include "driver/driver.hpp"
#include "support/no_destructor.hpp"

namespace cumod::detail {
namespace {

thread_local int recursion_depth = 0;

std::recursive_mutex& get_transaction_mutex() {
  static const NoDestructor<std::recursive_mutex> mutex;
  return *mutex;
}

}  // namespace

TransactionLock::TransactionLock(bool may_block) : lock_(get_transaction_mutex(), std::try_to_lock) {
  if (!owns_lock()) {
    if (is_in_forked_child()) throw_missing_entry_point("", 0);  // The owning thread may not exist in this process.
    if (!may_block) return;
    lock_.lock();
  }
  ++recursion_depth;
}

TransactionLock::~TransactionLock() {
  if (owns_lock()) --recursion_depth;
}

bool TransactionLock::is_held_by_this_thread() { return recursion_depth != 0; }

}  // namespace cumod::detail
