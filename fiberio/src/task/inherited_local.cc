#include <new>
#include <utility>

#include <absl/container/inlined_vector.h>

#include <fiberio/wait/detail/inheritance.h>

#include "wait/waiter.h"

namespace fiberio::detail {

// A program has few such variables, so they are searched one by one.
struct Inheritance::Table {
  absl::InlinedVector<std::pair<LocalSlot::Key, std::shared_ptr<const void>>, 2> values;
};

Inheritance Inheritance::current() { return Waiter::current().inheritance; }

const void* Inheritance::find(LocalSlot::Key key) {
  return Waiter::current().inheritance.value_of(key);
}

const void* Inheritance::value_of(LocalSlot::Key key) const {
  if (table_ != nullptr) {
    for (const auto& [own_key, value] : table_->values) {
      if (own_key == key) return value.get();
    }
  }
  return nullptr;
}

void Inheritance::set(LocalSlot::Key key, std::shared_ptr<const void> value) {
  auto table = std::make_shared<Table>();
  if (const Table* former = Waiter::current().inheritance.table_.get()) {
    for (const auto& entry : former->values) {
      if (entry.first != key) table->values.push_back(entry);
    }
  }
  if (value != nullptr) table->values.emplace_back(key, std::move(value));
  Inheritance next;
  if (!table->values.empty()) next.table_ = std::move(table);
  exchange(std::move(next));
}

// Without memory for a new table, the value stays until its holder ends.
void Inheritance::erase(LocalSlot::Key key) noexcept try {
  if (find(key) != nullptr) set(key, nullptr);
} catch (const std::bad_alloc&) {
  return;
}

// The former values are destroyed afterwards, so their destructors find the waiter in order.
Inheritance Inheritance::exchange(Inheritance next) {
  Waiter& waiter = Waiter::current();
  if (next) waiter.expect_locals();
  return std::exchange(waiter.inheritance, std::move(next));
}

}  // namespace fiberio::detail
