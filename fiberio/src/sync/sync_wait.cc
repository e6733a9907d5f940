#include <exception>

#include <absl/cleanup/cleanup.h>

#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/event.h>
#include <fiberio/sync/sync_wait.h>

#include "sync/await_group.h"

namespace fiberio::detail {
namespace {

// A coroutine that sets an event when it is resumed.
class Notifier {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming): the language names it.
    // The event is set only once the coroutine is suspended, since its waiter destroys the frame.
    struct SetEvent : std::suspend_always {
      void await_suspend(std::coroutine_handle<> /*self*/) const noexcept { event.set(); }
      Event& event;
    };

    explicit promise_type(Event& to_set) : event(to_set) {}
    Notifier get_return_object() {
      return Notifier(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    // NOLINTBEGIN(readability-convert-member-functions-to-static): they are called on an object.
    std::suspend_always initial_suspend() { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
    // NOLINTEND(readability-convert-member-functions-to-static)
    SetEvent final_suspend() noexcept { return {{}, event}; }

    Event& event;
  };

  static Notifier of(Event& /*for_the_promise*/) { co_return; }

  std::coroutine_handle<> handle;

 private:
  explicit Notifier(std::coroutine_handle<> own) : handle(own) {}
};

}  // namespace

void wait_until_resumed(absl::FunctionRef<bool(std::coroutine_handle<>)> start,
                        const absl::FunctionRef<void()>* on_interrupt) {
  Event resumed;
  const std::coroutine_handle<> notifier = Notifier::of(resumed).handle;
  const absl::Cleanup destroy = [notifier] { notifier.destroy(); };

  bool is_pending = false;
  const std::shared_ptr<AwaitGroup> group =
      AwaitGroup::gather([&] { is_pending = start(notifier); });
  if (!is_pending) return;

  absl::Cleanup even_if_it_throws = [&] { wait_uninterruptibly(resumed); };
  const Outcome outcome = interruption_in(resumed.wait());
  if (outcome == Outcome::ok || resumed.is_set()) return std::move(even_if_it_throws).Cancel();
  const Shield shield;
  if (group != nullptr) group->interrupt(outcome);
  if (on_interrupt != nullptr) (*on_interrupt)();
}

}  // namespace fiberio::detail
