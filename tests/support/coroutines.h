#pragma once

// The two usual kinds of C++20 coroutine, as a program or another library would write them.

#include <coroutine>
#include <exception>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static)
namespace fiberio::test {

// Starts at once, and frees its own frame at the end.
struct Eager {
  struct promise_type {
    Eager get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  std::coroutine_handle<> handle;  // Only valid while it is suspended.
};

// Starts when it is awaited, and goes back to its awaiter by symmetric transfer.
template <class T>
class Lazy {
 public:
  struct promise_type {
    struct GoBack : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().continuation;
      }
    };
    Lazy get_return_object() { return Lazy(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    GoBack final_suspend() noexcept { return {}; }
    void return_value(T value) { result = std::move(value); }
    void unhandled_exception() { exception = std::current_exception(); }

    std::coroutine_handle<> continuation;
    T result = T();
    std::exception_ptr exception;
  };
  using Handle = std::coroutine_handle<promise_type>;

  struct Awaiter : std::suspend_always {
    [[nodiscard]] Handle await_suspend(std::coroutine_handle<> continuation) const {
      task.promise().continuation = continuation;
      return task;
    }
    [[nodiscard]] T&& await_resume() const {
      if (task.promise().exception) std::rethrow_exception(task.promise().exception);
      return std::move(task.promise().result);
    }
    Handle task;
  };

  Lazy(Lazy&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Lazy() {
    if (handle_) handle_.destroy();
  }
  Awaiter operator co_await() && { return {{}, handle_}; }

 private:
  explicit Lazy(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace fiberio::test
// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)
