#include "io/write_lock.h"

namespace fiberio::detail {

class WriteLock::Request final : public FdWaitNode, public Handoff {
 public:
  Request(WriteLock& lock, Waiter& waiter, std::uint32_t generation)
      : FdWaitNode(waiter),
        Handoff(lock.lock_, lock.waiters_, Order::arrival),
        write_lock_(lock),
        generation_(generation) {}

 private:
  void revoke(WakeList& next) override ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (write_lock_.generation_ != generation_) return;
    if (WaitNode* holder = write_lock_.hand_to_next()) next.add(*holder);
  }

  WriteLock& write_lock_;
  const std::uint32_t generation_;
};

WaitNode* WriteLock::hand_to_next() {
  auto* next = static_cast<Request*>(waiters_.choose_one());
  is_held_ = next != nullptr;
  if (next != nullptr) next->begin();
  return next;
}

// A waiter whose handoff was revoked is ahead of all the others.
IoResult WriteLock::wait_for_turn(Waiter& waiter, FdRef ref,
                                  SpinGuard& guard) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  constexpr const char* kWhat = "wait for the turn to write";
  const Awaited awaited = ref.fd >= 0 ? Awaited::descriptor(kWhat, ref.fd) : Awaited{kWhat, this};
  Request request(*this, waiter, ref.generation);
  for (waiters_.push(request);; waiters_.push_front(request)) {
    waiter.open_wait(Interruptible::yes);
    request.expect(handoffs_for(waiter));
    guard.unlock();
    const Outcome outcome = waiter.park({awaited});
    guard.lock();
    waiters_.leave(request);
    const bool is_handed_over = request.take_up();
    if (outcome != Outcome::ok) return IoResult::of(outcome);
    if (request.cancelled) return IoResult::of(waiter.note_cancellation());
    if (generation_ != ref.generation) return kNotOpen;
    if (is_handed_over || !std::exchange(is_held_, true)) return {};
  }
}

}  // namespace fiberio::detail
