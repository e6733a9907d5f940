#pragma once

// A signal handler may call sem_post, but cannot wake a fiber: it may have interrupted the
// scheduler or a holder of the parking lot's lock. So it wakes a thread, which has every fiber that
// is parked on a semaphore try again. A runtime has one such thread, from the first time that a
// fiber of its own has to wait for a semaphore.

#include <atomic>

#include "hooks/waiting_thread.h"
#include "runtime/runtime_state.h"

namespace fiberio::detail::hooks {

class PostRelay final : public Service {
 public:
  static constexpr Kind kKind = Kind::post_relay;

  explicit PostRelay(RuntimeState& runtime);
  ~PostRelay() override;

  // Returns false if the fiber's runtime has no relay, and no thread can be had.
  static bool start_for(FiberState& fiber);
  // It is safe in a signal handler.
  static void notify();

 private:
  void run();

  std::atomic<bool> is_stopping_ = false;
  WaitingThread thread_;
};

}  // namespace fiberio::detail::hooks
