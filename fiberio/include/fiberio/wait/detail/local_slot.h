#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace fiberio::detail {

// One waiter's value of one FiberLocal. A waiter has few, so they form a plain list.
class LocalSlot {
 public:
  // Never reused, so that a value may outlive its FiberLocal.
  using Key = std::uint64_t;

  LocalSlot() = default;
  LocalSlot(const LocalSlot&) = delete;
  LocalSlot& operator=(const LocalSlot&) = delete;
  virtual ~LocalSlot() = default;

  static Key new_key();

  // For the calling waiter.
  static LocalSlot* find(Key key);
  static LocalSlot* add(Key key, std::unique_ptr<LocalSlot> slot);
  static void erase(Key key);

  // The value can still be found while it is being destroyed, as a thread_local's can. Otherwise
  // such a use would make a new one, for ever.
  void destroy(LocalSlot*& list) {
    if (std::exchange(dying_, true)) return;  // The value may own its FiberLocal.
    destroy_value();
    LocalSlot** link = &list;
    while (*link != this) link = &(*link)->next_;
    *link = next_;
    delete this;
  }

 private:
  virtual void destroy_value() = 0;

  bool dying_ = false;
  Key key_ = 0;
  LocalSlot* next_ = nullptr;
};

}  // namespace fiberio::detail
