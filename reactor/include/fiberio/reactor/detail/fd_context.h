#pragma once

// What the reactor knows about one descriptor number, and about the file that is open under it.
//
// Lifetime. A context is never freed, so a stale pointer to one is always safe to follow. Each file
// that is opened under the number gets a new generation, which tells it from the earlier ones. An
// owned descriptor is one that fiberio closes; a bare one is the program's.
//
// A syscall is made under an FdUse. close marks the context, which then refuses new uses, and
// whoever ends the last use closes the number. So no call can reach a file that reuses the number.
// A waiter holds no use, but an operation in a Ring does. Ending a use releases and the last use
// acquires, which puts every syscall before the close.
//
//   open      Uses may begin.
//   closing   The context is marked closed, and some uses remain. The last one lasts until the
//             kernel has closed the number.
//   vacant    It is closed, and no use remains.
//
// borrow opens only a vacant context. adopt opens it in any state, because a new descriptor proves
// that the kernel has finished with the former file; the uses of that generation no longer count.
//
// Registration. Every waiter has the descriptor in the epoll set of a poller that it chose, so it
// never depends on another runtime, or under a policy that keeps fibers in place, another worker.
// A set that no waiter needs is left at the next wait, so there is usually just one. An owned
// descriptor is registered once, edge-triggered. Its input is taken out of that after a few events
// that nobody waited for, and the next wait to read puts it back, which reports whatever has come
// meanwhile. A bare descriptor may have been closed and reopened unseen, so each wait registers it
// again, unless a watcher or the waiter itself vouches for it. See Registering.
//
// fd_wait.h explains why a waiter misses no event.

#include <array>
#include <atomic>
#include <cstdint>

#include <absl/base/thread_annotations.h>
#include <absl/container/inlined_vector.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/poller.h>
#include <fiberio/reactor/interest.h>
#include <fiberio/schedulers/detail/relaxed.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio::detail {

class FdContext;
class Ring;
struct Request;

using Direction = Interest;
inline constexpr std::array kDirections = {Direction::read, Direction::write};

// Names one descriptor for good: once that is closed, nothing can be done through the reference.
// The context is null for a descriptor that was not open to begin with.
struct FdRef {
  [[nodiscard]] bool is_open() const;
  // Wakes the waiters, and closes an owned descriptor once no syscall is using it.
  void close() const;
  // Wakes the waiters, and leaves the descriptor to the caller. It fails if that was closed.
  bool release() const;

  FdContext* context = nullptr;
  std::uint32_t generation = 0;
  int fd = -1;
};

// How a wait has a bare descriptor watched, unless a watcher has that in hand. To register it again
// finds out if it is another file by now, and reports the readiness that is there already.
enum class Registering : std::uint8_t {
  // Again for each wait, so that a close that nobody sees leaves nothing that fires on. If it finds
  // a lasting registration, it is the same as `renew`.
  one_shot,
  renew,    // Again, and edge-triggered, so that it lasts. The wait then becomes `renewed`.
  renewed,  // Only if the lasting registration is missing.
  trust,    // The same, though this wait has not renewed it.
  none,     // Not at all, even if it is owned. The waiter has some other thread call notify.
};

// An entry in one of a descriptor's wait lists.
struct FdWaitNode : WaitNode {
  using WaitNode::WaitNode;
  Poller* poller = nullptr;  // It is null for a plain thread, which polls for itself.
  bool is_callback = false;  // A callback waits, and not a fiber or a thread.
  bool cancelled = false;    // It was chosen by a cancellation, and not by an event.
  bool is_consumer = false;  // It is an FdWait that takes turns with others.
};

// Chooses every waiter in a list of FdWaitNodes as cancelled, and says whether any was a fiber's
// or a thread's.
bool cancel_all_in(WaitList& list, WakeList& chosen);

using CancellationHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Ring>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// A request that io_uring is performing; ring.h has the protocol. It lives on its fiber's stack.
struct RingOperation : WaitNode, CancellationHook {
  RingOperation(Wakeable& fiber, Ring& on, FdRef descriptor, Direction side, const Request& what)
      : WaitNode(fiber), ring(on), ref(descriptor), request(what), direction(side) {}

  Ring& ring;
  const FdRef ref;
  const Request& request;
  const Direction direction;
  bool cancelling = false;
  bool done = false;
  IoResult result;
};

// The layer above derives from this class, to keep its own state with the same lifetime.
class alignas(64) FdContext {
 public:
  explicit FdContext(int fd) : fd_(fd) {}
  virtual ~FdContext() = default;

  [[nodiscard]] int fd() const { return fd_; }
  SpinLock& lock() ABSL_LOCK_RETURNED(lock_) { return lock_; }

  // Takes over the descriptor that has the number now, as an owned one.
  FdRef adopt() ABSL_LOCKS_EXCLUDED(lock_);
  // Refers to the descriptor that has the number now, and opens the context as bare if need be.
  FdRef borrow() ABSL_LOCKS_EXCLUDED(lock_);

  [[nodiscard]] bool is_open(std::uint32_t generation) const {
    return is_open(state_.load(std::memory_order_relaxed), generation);
  }
  [[nodiscard]] bool is_vacant() const {
    return static_cast<std::uint32_t>(state_.load(std::memory_order_acquire)) == kClosed;
  }
  [[nodiscard]] bool is_owned() ABSL_LOCKS_EXCLUDED(lock_);
  // Whether any syscall, apart from the caller's own, may still be using the number.
  [[nodiscard]] bool is_in_use(std::uint32_t generation, unsigned own_uses = 0) const {
    const std::uint64_t state = state_.load(std::memory_order_acquire);
    return (state >> 32) == generation && (state & kUses) > own_uses;
  }

  // Counts the events that pollers have reported. It acquires, so that has_seen_more_than_data,
  // asked afterwards, covers every event in the count.
  [[nodiscard]] std::uint32_t edges(Direction direction) const {
    return side(direction).edges.load(std::memory_order_acquire);
  }
  // Whether any event has been a hang-up, an error or urgent data.
  [[nodiscard]] bool has_seen_more_than_data() const { return more_than_data_; }
  // Counts the calls of cancel_waiters.
  [[nodiscard]] std::uint32_t cancellations(Direction direction) const {
    return side(direction).cancellations;
  }

  // A reactor calls these.
  void notify(std::uint32_t generation, std::uint32_t events) ABSL_LOCKS_EXCLUDED(lock_);
  void complete(RingOperation& operation, IoResult result) ABSL_LOCKS_EXCLUDED(lock_);
  // Drops the registration with a poller that is going away.
  void forget(const Poller& poller) ABSL_LOCKS_EXCLUDED(lock_);
  // In a forked child, forgets the uses, waits and locks of the threads that it lacks.
  void reset_in_child();

  // Whether any generation is open, for a context that was found by its number.
  [[nodiscard]] bool is_open() const { return is_open(generation()); }
  // The lock guards these lists. An event wakes the waiters, and not their followers, which
  // fd_wait.h explains. The releasers wait for the last use of a released descriptor.
  WaitList& waiters(Direction direction) { return side(direction).waiters; }
  WaitList& followers(Direction direction) { return followers_[static_cast<int>(direction)]; }
  WaitList& releasers() { return releasers_; }

  // Lists the operation and holds a use until complete. It fails if the descriptor is closed.
  bool begin(RingOperation& operation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    if (!begin_use(operation.ref.generation)) return false;
    ring_operations_.push_back(operation);
    return true;
  }
  [[nodiscard]] bool has_ring_operations() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return !ring_operations_.empty();
  }

  // The rest are only for an open context.

  // Cancels the direction's waits and ring operations, and says whether there were any. The waits
  // of callbacks do not count.
  bool cancel_waiters(Direction direction, WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  // While it has watchers, a bare descriptor is known to stay open, and is treated as an owned one.
  void count_watcher(int change, WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  [[nodiscard]] bool is_edge_triggered() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return owned_ || watchers_ > 0;
  }

  // Has the poller report the direction's next event, and says how the next wait is to register.
  IoResult watch(Direction direction, Poller& poller, Registering& registering)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  // Drops every registration, and has the waiters make theirs again.
  void register_afresh(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  struct Registration {
    Poller* poller;
    std::uint32_t events;
  };
  [[nodiscard]] const auto& registrations() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) {
    return registrations_;
  }

  // That of the file that has the number now, or had it last.
  [[nodiscard]] std::uint32_t generation() const {
    return static_cast<std::uint32_t>(state_.load(std::memory_order_relaxed) >> 32);
  }

 private:
  friend class FdUse;
  friend struct FdRef;

  // These tell the subclass what happens. on_open comes before the generation is published, and
  // note_result, for an operation in a Ring, before its use ends.
  virtual void on_open(std::uint32_t generation) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) = 0;
  virtual void on_close(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_) = 0;
  virtual void note_result(const Request& request, IoResult result) = 0;
  virtual void on_fork() = 0;

  // state_ holds the generation in its upper half, then kClosed, then the number of uses.
  static constexpr std::uint64_t kClosed = std::uint64_t{1} << 31;
  static constexpr std::uint64_t kUses = kClosed - 1;

  // What is kept for one direction. It is changed only under the lock.
  struct Side {
    std::atomic<std::uint32_t> edges = 0;
    Relaxed<std::uint32_t> cancellations;
    WaitList waiters;
  };

  static bool is_open(std::uint64_t state, std::uint32_t generation) {
    return (state >> 31) == (std::uint64_t{generation} << 1);
  }
  Side& side(Direction direction) { return sides_[static_cast<int>(direction)]; }
  [[nodiscard]] const Side& side(Direction direction) const {
    return sides_[static_cast<int>(direction)];
  }

  bool begin_use(std::uint32_t generation) {
    std::uint64_t state = state_.load(std::memory_order_relaxed);
    while (is_open(state, generation)) {
      if (state_.compare_exchange_weak(state, state + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }
  void end_use(std::uint32_t generation) {
    delay_point();
    tsan_release(&state_);
    std::uint64_t state = state_.load(std::memory_order_acquire);
    while ((state >> 32) == generation) {
      if (static_cast<std::uint32_t>(state) == kClosed + 1) [[unlikely]] {
        return end_last_use(generation);
      }
      if (state_.compare_exchange_weak(state, state - 1, std::memory_order_acq_rel)) return;
    }
  }
  void end_last_use(std::uint32_t ended) ABSL_LOCKS_EXCLUDED(lock_);

  FdRef open(bool owned) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  bool close(std::uint32_t generation, bool keep_descriptor) ABSL_LOCKS_EXCLUDED(lock_);
  // Returns the calling thread's ring if that has operations to cancel, and otherwise null.
  Ring* mark_closed(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  [[nodiscard]] bool has_one_shot() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void note_unheeded_input() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);
  void leave_unneeded_pollers(const Poller& except) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  std::atomic<std::uint64_t> state_ = kClosed;
  const int fd_;
  SpinLock lock_;
  Relaxed<bool> more_than_data_;
  bool owned_ ABSL_GUARDED_BY(lock_) = false;
  std::uint8_t unheeded_events_ ABSL_GUARDED_BY(lock_) = 0;  // Since the last wait to read.
  int watchers_ ABSL_GUARDED_BY(lock_) = 0;
  std::array<Side, 2> sides_;
  absl::InlinedVector<Registration, 1> registrations_ ABSL_GUARDED_BY(lock_);
  WaitNodeList ring_operations_ ABSL_GUARDED_BY(lock_);
  WaitList releasers_;
  std::array<WaitList, 2> followers_;  // Apart from the sides, since no event touches them.
};

inline bool FdRef::is_open() const { return context != nullptr && context->is_open(generation); }
inline void FdRef::close() const {
  if (context != nullptr) context->close(generation, false);
}
inline bool FdRef::release() const {
  return context != nullptr && context->close(generation, true);
}

// Keeps a descriptor's number from being closed. It is false if that was closed already.
class FdUse {
 public:
  explicit FdUse(FdRef ref)
      : context_(ref.context != nullptr && ref.context->begin_use(ref.generation) ? ref.context
                                                                                  : nullptr),
        generation_(ref.generation) {}
  FdUse(const FdUse&) = delete;
  FdUse& operator=(const FdUse&) = delete;
  ~FdUse() {
    if (context_ != nullptr) context_->end_use(generation_);
  }

  explicit operator bool() const { return context_ != nullptr; }

 private:
  FdContext* context_;
  std::uint32_t generation_;
};

// Makes one syscall that does not wait, under a use.
template <class Syscall>
IoResult call_on(FdRef ref, Syscall syscall) {
  const FdUse use(ref);
  return use ? IoResult::from_syscall(syscall()) : kNotOpen;
}

}  // namespace fiberio::detail
