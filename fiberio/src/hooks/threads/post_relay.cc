#include "hooks/threads/post_relay.h"

#include <pthread.h>

#include <exception>

#include "hooks/threads/futex.h"
#include "hooks/threads/parking_lot.h"

namespace fiberio::detail::hooks {
namespace {

// The futex of every relay. A relay reads it before it acts, and sleeps only if it is unchanged. It
// is seq_cst, so that the relay also sees the post or the flag that came before the change.
constinit std::atomic<unsigned> relay_notifications = 0;

}  // namespace

PostRelay::PostRelay(RuntimeState& /*runtime*/) : thread_([this] { run(); }) {}

PostRelay::~PostRelay() {
  is_stopping_ = true;
  notify();
}

bool PostRelay::start_for(FiberState& fiber) {
  try {
    // A simulation's fibers can be woken only by each other.
    if (simulation == nullptr) RuntimeState::of(fiber.host()).service<PostRelay>();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void PostRelay::notify() {
  ++relay_notifications;
  futex_wake_all(&relay_notifications);
}

void PostRelay::run() {
  // Waking a fiber may pass a cancellation point, so it is the flag that ends this thread.
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  for (unsigned seen = relay_notifications; !is_stopping_; seen = relay_notifications) {
    semaphore_waiters.unpark_everyone();
    futex_wait(&relay_notifications, seen);
  }
}

}  // namespace fiberio::detail::hooks
