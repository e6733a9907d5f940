#pragma once

#include <memory>
#include <utility>

#include <fiberio/wait/detail/local_slot.h>

namespace fiberio::detail {

// The values of all InheritedLocals, as one waiter sees them. A table never changes once it is
// made, so to pass it on is to share it, and a set makes a new one.
class Inheritance {
 public:
  // These are for the calling waiter. find returns null if the variable is unset.
  static Inheritance current();
  static const void* find(LocalSlot::Key key);
  static void set(LocalSlot::Key key, std::shared_ptr<const void> value);
  static void erase(LocalSlot::Key key) noexcept;
  // Gives the caller this one, and returns what it had.
  static Inheritance exchange(Inheritance next);

  [[nodiscard]] const void* value_of(LocalSlot::Key key) const;
  // The same values, for as long as this one lasts. The result owns nothing, and need not be
  // destroyed.
  [[nodiscard]] Inheritance view() const {
    Inheritance result;
    result.table_ = {std::shared_ptr<void>(), table_.get()};
    return result;
  }
  [[nodiscard]] bool owns_values() const { return table_.use_count() > 0; }
  explicit operator bool() const { return table_ != nullptr; }

 private:
  struct Table;

  std::shared_ptr<const Table> table_;  // Null if nothing is set.
};

// Lends an Inheritance to the caller until the end of the block.
class [[nodiscard]] BorrowedInheritance {
 public:
  explicit BorrowedInheritance(Inheritance lent) : own_(Inheritance::exchange(std::move(lent))) {}
  BorrowedInheritance(const BorrowedInheritance&) = delete;
  BorrowedInheritance& operator=(const BorrowedInheritance&) = delete;
  ~BorrowedInheritance() { Inheritance::exchange(std::move(own_)); }

 private:
  Inheritance own_;
};

}  // namespace fiberio::detail
