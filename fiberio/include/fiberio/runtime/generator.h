#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <fiberio/base/detail/input_iterator.h>
#include <fiberio/runtime/coroutine.h>

namespace fiberio {

// A lazy sequence. body(yield) runs as a Coroutine, and calls yield(value) for each element, from
// any depth:
//
//   Generator<int> evens([](auto& yield) { for (int n = 0;; n += 2) yield(n); });
//   for (int n : evens) { ... }
template <class T>
class Generator {
 public:
  class Yield {
   public:
    Yield() = default;
    Yield(const Yield&) = delete;
    Yield& operator=(const Yield&) = delete;
    ~Yield() = default;

    void operator()(T value) {
      if (element_ != nullptr) element_->emplace(std::move(value));
      coroutine_->suspend();
    }

   private:
    friend class Generator;
    detail::CoroutineCore* coroutine_ = nullptr;
    std::optional<T>* element_ = nullptr;  // Null while the body is being unwound.
  };

  using iterator = detail::InputIterator<Generator, std::optional<T>>;

  template <class F>
    requires std::is_invocable_v<std::decay_t<F>&, Yield&>
  explicit Generator(F&& body, std::size_t stack_size = kDefaultStackSize)
      : yield_(std::make_unique<Yield>()),
        coroutine_([body = detail::unless_empty(std::forward<F>(body), "a Generator's body"),
                    &yield = *yield_]() mutable { body(yield); },
                   stack_size) {
    yield_->coroutine_ = coroutine_.state_;
  }
  Generator(Generator&&) noexcept = default;
  Generator& operator=(Generator&& other) noexcept {
    coroutine_ = std::move(other.coroutine_);  // First, since unwinding may use the old Yield.
    yield_ = std::move(other.yield_);
    return *this;
  }
  ~Generator() = default;

  // The next element, or nothing at the end. Rethrows what the body throws.
  std::optional<T> next() {
    std::optional<T> element;
    refill(element);
    return element;
  }

  iterator begin() { return iterator(*this); }
  std::default_sentinel_t end() { return {}; }

 private:
  friend iterator;

  bool refill(std::optional<T>& element) {
    element.reset();
    while (!element && !coroutine_.done()) {
      yield_->element_ = &element;
      coroutine_.resume();
      yield_->element_ = nullptr;
    }
    return element.has_value();
  }

  std::unique_ptr<Yield> yield_;
  Coroutine coroutine_;
};

}  // namespace fiberio
