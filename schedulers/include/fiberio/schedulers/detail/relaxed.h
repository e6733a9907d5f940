#pragma once

#include <atomic>

namespace fiberio::detail {

// A value that one thread at a time writes, and that others may glance at. It orders nothing, and
// costs what a plain variable does.
template <class T>
class Relaxed {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it stands in for a T.
  constexpr Relaxed(T value = T()) : value_(value) {}
  operator T() const { return get(); }
  // NOLINTEND(google-explicit-constructor)

  T operator->() const { return get(); }
  [[nodiscard]] T get() const { return value_.load(std::memory_order_relaxed); }
  Relaxed& operator=(T value) {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }
  T operator+=(T change) {
    const T sum = get() + change;
    *this = sum;
    return sum;
  }

 private:
  std::atomic<T> value_;
};

}  // namespace fiberio::detail
