#pragma once

#include <memory>
#include <utility>

#include <fiberio/runtime/callback.h>
#include <fiberio/wait/detail/local_slot.h>

namespace fiberio {

// A variable of which each fiber, and each plain thread, has its own, made at first use. Values are
// destroyed on their fiber, newest first and before its joiner goes on, so destructors may wait.
template <class T>
class FiberLocal {
 public:
  // Values start as T().
  FiberLocal() : make_([] { return T(); }) {}
  // Values start as make(), which may be called from many threads at once. An empty one throws
  // std::invalid_argument.
  explicit FiberLocal(Callback<T() const> make)
      : make_(std::move(detail::unless_empty(make, "a FiberLocal's maker"))) {}
  FiberLocal(const FiberLocal&) = delete;
  FiberLocal& operator=(const FiberLocal&) = delete;
  // Destroys the caller's value. Other fibers keep theirs until they end.
  ~FiberLocal() { detail::LocalSlot::erase(key_); }

  T& get() const {
    detail::LocalSlot* slot = detail::LocalSlot::find(key_);
    if (slot == nullptr) slot = detail::LocalSlot::add(key_, std::make_unique<Slot>(make_));
    return static_cast<Slot*>(slot)->value;
  }
  T& operator*() const { return get(); }
  T* operator->() const { return std::addressof(get()); }

 private:
  struct Slot final : detail::LocalSlot {
    explicit Slot(const Callback<T() const>& make) : value(make()) {}
    ~Slot() override {}  // NOLINT(modernize-use-equals-default): destroy_value has run.
    void destroy_value() override { std::destroy_at(std::addressof(value)); }
    union {
      T value;
    };
  };

  const detail::LocalSlot::Key key_ = detail::LocalSlot::new_key();
  Callback<T() const> make_;
};

}  // namespace fiberio
