#include <atomic>
#include <utility>

#include <fiberio/wait/detail/local_slot.h>

#include "wait/waiter.h"

namespace fiberio::detail {

LocalSlot::Key LocalSlot::new_key() {
  static constinit std::atomic<Key> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

LocalSlot* LocalSlot::find(Key key) {
  LocalSlot* slot = Waiter::current().locals;
  while (slot != nullptr && slot->key_ != key) slot = slot->next_;
  return slot;
}

LocalSlot* LocalSlot::add(Key key, std::unique_ptr<LocalSlot> slot) {
  Waiter& waiter = Waiter::current();
  waiter.expect_locals();
  slot->key_ = key;
  slot->next_ = waiter.locals;
  waiter.locals = slot.release();
  return waiter.locals;
}

void LocalSlot::erase(Key key) {
  if (LocalSlot* slot = find(key)) slot->destroy(Waiter::current().locals);
}

}  // namespace fiberio::detail
