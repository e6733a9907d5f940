#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/reactor/detail/fd_context.h>

#include "wait/waiter.h"

namespace fiberio::detail {

// The sole right to write to a stream, of any kind. It passes to waiters in arrival order, even to
// one whose worker is stuck, since that is the order of the bytes. It remembers how the last write
// ended.
//
// A descriptor's lock is used again for each file that gets the number. So it serves one generation
// at a time, and callers from any other fail with EBADF. Other streams keep to generation 0.
class WriteLock {
 public:
  // A write is torn if it failed part-way.
  enum class LastWrite : std::uint8_t { none, succeeded, failed, torn };

  // Holds the lock if result() is ok.
  class Guard {
   public:
    // Waits for the lock.
    Guard(WriteLock* lock, Waiter& waiter, FdRef ref = {})
        : lock_(lock), generation_(ref.generation), result_(lock->acquire(waiter, ref)) {}
    // Holds nothing, for a caller that has failed before it could ask for the lock.
    explicit Guard(IoResult failure) : result_(failure) {}
    // Gives kWouldBlock if another holds the lock.
    explicit Guard(WriteLock& lock) : lock_(&lock), result_(lock.try_acquire()) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() {
      if (result_.ok()) lock_->release(generation_, write_);
    }

    [[nodiscard]] IoResult result() const { return result_; }
    // Has the lock remember how the write ended, unless its generation ends first.
    void record(LastWrite write) { write_ = write; }

   private:
    WriteLock* const lock_ = nullptr;
    const std::uint32_t generation_ = 0;
    LastWrite write_ = LastWrite::none;
    const IoResult result_;
  };

  // Passes a cancellation point, and calls act() with the lock held. It is for generation 0.
  template <class Act>
  auto with_lock(const char* what, Act act) -> decltype(act()) {
    if (absl::Status status = cancellation_point(what); !status.ok()) return status;
    const Guard guard(this, Waiter::current());
    if (!guard.result().ok()) return to_status(guard.result(), what);
    return act();
  }

  // Does a whole write_all under the lock. write_some(data) writes a part, and must check is_torn.
  template <class WriteSome>
  absl::Status write_all(const char* what, std::string_view data, WriteSome write_some) {
    return with_lock(what, [&] {
      for (std::string_view rest = data;;) {
        const absl::StatusOr<std::size_t> written = write_some(rest);
        if (!written.ok() && rest.size() < data.size()) tear();
        if (!written.ok() || *written == rest.size()) return written.status();
        rest.remove_prefix(*written);
      }
    });
  }

  // These are for the holder. One whose generation may end meanwhile tears by Guard::record.
  [[nodiscard]] bool is_torn() const { return last_write_.get() == LastWrite::torn; }
  void tear() { last_write_ = LastWrite::torn; }

  // Returns `none` while the lock is held.
  [[nodiscard]] LastWrite last_write_unless_held() {
    const SpinGuard guard(lock_);
    return is_held_ ? LastWrite::none : last_write_.get();
  }

  // Starts over for another generation. The waiters fail, and the holder's release does nothing.
  void reset(std::uint32_t generation, WakeList& chosen) {
    const SpinGuard guard(lock_);
    generation_ = generation;
    is_held_ = false;
    last_write_ = LastWrite::none;
    waiters_.choose_all(chosen);
  }

  // Has the waiters fail as cancelled, and says whether there were any.
  bool cancel_waiters(WakeList& chosen) {
    const SpinGuard guard(lock_);
    return cancel_all_in(waiters_, chosen);
  }

 private:
  IoResult acquire(Waiter& waiter, FdRef ref) {
    SpinGuard guard(lock_);
    if (is_held_ && generation_ == ref.generation) [[unlikely]] {
      constexpr const char* kWhat = "wait for the turn to write";
      FdWaitNode node(waiter);
      const Awaited awaited =
          ref.fd >= 0 ? Awaited::descriptor(kWhat, ref.fd) : Awaited{kWhat, this};
      const Outcome outcome = waiter.wait_in(waiters_, node, guard, {awaited});
      if (outcome != Outcome::ok) return IoResult::of(outcome);
      if (node.cancelled) return IoResult::of(waiter.note_cancellation());
      guard.lock();  // Either release has handed the lock over, or reset has ended the generation.
    }
    if (generation_ != ref.generation) return kNotOpen;
    is_held_ = true;
    return {};
  }

  IoResult try_acquire() {
    const SpinGuard guard(lock_);
    return std::exchange(is_held_, true) ? kWouldBlock : IoResult();
  }

  void release(std::uint32_t generation, LastWrite write) {
    SpinGuard guard(lock_);
    if (generation_ != generation) return;
    if (write != LastWrite::none) last_write_ = write;
    const WaitNode* next = waiters_.choose_one();
    is_held_ = next != nullptr;
    guard.unlock();
    if (next != nullptr) next->wake();
  }

  SpinLock lock_;
  bool is_held_ ABSL_GUARDED_BY(lock_) = false;
  Relaxed<LastWrite> last_write_;  // lock_ orders it from one holder to the next.
  std::uint32_t generation_ ABSL_GUARDED_BY(lock_) = 0;
  WaitList waiters_;
};

}  // namespace fiberio::detail
