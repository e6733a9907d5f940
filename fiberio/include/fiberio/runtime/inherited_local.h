#pragma once

#include <memory>
#include <utility>

#include <fiberio/wait/detail/inheritance.h>

namespace fiberio {

// A value that spawned fibers, a scope's children and offloaded calls start with, such as the id of
// a request. They get what their parent had when it started them. Callbacks start with none. It
// works on plain threads too.
//
// A value is shared and never copied, so several threads may read it at once. It is destroyed by
// the last fiber or thread that has it.
template <class T>
class InheritedLocal {
 public:
  InheritedLocal() = default;
  InheritedLocal(const InheritedLocal&) = delete;
  InheritedLocal& operator=(const InheritedLocal&) = delete;
  // Drops the caller's value. Other fibers keep theirs until they end.
  ~InheritedLocal() { detail::Inheritance::erase(key_); }

  // Returns T() if it is unset. The reference lasts until the caller sets it again, or ends.
  [[nodiscard]] const T& get() const {
    const void* value = detail::Inheritance::find(key_);
    return value != nullptr ? *static_cast<const T*>(value) : unset_;
  }
  const T& operator*() const { return get(); }
  const T* operator->() const { return std::addressof(get()); }

  // Sets it for the caller, and for those that it starts from now on. If that throws, nothing has
  // changed.
  void set(T value) { detail::Inheritance::set(key_, std::make_shared<T>(std::move(value))); }

 private:
  const detail::LocalSlot::Key key_ = detail::LocalSlot::new_key();
  const T unset_ = T();
};

}  // namespace fiberio
