#pragma once

// What the process knows about one open descriptor.
//
// Lifetime. Contexts are recycled but never freed, so a stale pointer is always safe to follow, and
// the generation tells whether it still means the same descriptor. A syscall on the descriptor is
// made under an FdUse. close marks the context, which refuses later uses, and whoever ends the last
// use closes the number; so no call can reach a file that reuses it. A waiter holds no use,
// but an operation in a Ring does. Ending a use releases and the last one acquires, which puts
// every syscall before the close.
//
// Readiness. Each direction counts the edges that reactors have reported. An operation reads the
// count, tries its syscall, and after EAGAIN waits only if the count is still the same under the
// lock. Edges are counted, and waiters chosen, under that lock, so an edge that came after the
// syscall is either seen there or finds the waiter. A wakeup is only a hint to try again.
//
// Registration. Every waiter has the descriptor in the epoll set of a reactor that it chose, so it
// never depends on another runtime, or under a policy that keeps fibers in place, another worker.
// A set that no waiter needs is left at the next wait, so there is usually just one. An owned
// descriptor is registered once, edge-triggered. A bare one may have been closed and reopened
// unseen, so each wait registers it again, one-shot, unless a watcher vouches for it.

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include <absl/container/inlined_vector.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/reactor/detail/fd_ref.h>
#include <fiberio/reactor/detail/ring.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio::detail {

// Whether a stream socket's errno says that its connection has failed. EPIPE does not: it also
// follows the peer's orderly close.
constexpr bool ends_connection(int error) {
  return error == ECONNRESET || error == ETIMEDOUT || error == ECONNABORTED ||
         error == ECONNREFUSED || error == EHOSTUNREACH || error == EHOSTDOWN ||
         error == ENETUNREACH || error == ENONET || error == EACCES || error == EPROTO;
}

// A base for the one callback that may be pending in each direction.
class PendingEvent {};

// Whose turn it is to write. Kept here so that it outlives a stream destroyed under its writers.
struct WriteTurn {
  enum class LastWrite : std::uint8_t { none, succeeded, failed, torn };  // Torn: failed part-way.

  bool taken = false;
  LastWrite last_write = LastWrite::none;
  WaitList waiters;
};

class alignas(64) FdContext : public UncheckedHook {
 public:
  [[nodiscard]] bool is_open(std::uint32_t generation) const {
    return is_open(state_.load(std::memory_order_relaxed), generation);
  }

  // Wakes the waiters, and closes an owned descriptor once no syscall is using it.
  void close(std::uint32_t generation);
  // The same, but it leaves the descriptor open. False if it was closed.
  bool release(std::uint32_t generation);

  // Acquires, so that mark_drained sees any irregular edge that this count includes.
  [[nodiscard]] std::uint32_t edges(Direction direction) const {
    return side(direction).edges.load(std::memory_order_acquire);
  }

  // A short TCP read has emptied the socket, so the next one can wait without first failing. That
  // stops being true after a hang-up, an error or urgent data. Call mark_drained under a use, with
  // the count from before the read.
  void mark_drained(std::uint32_t read_edges) {
    if (irregular_.load(std::memory_order_relaxed)) return;
    drained_at_.store(read_edges, std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_drained(std::uint32_t read_edges) const {
    return drained_at_.load(std::memory_order_relaxed) == read_edges;
  }

  // The same for a Ring, where a wrong guess costs only time.
  Relaxed<bool> likely_empty;
  // An errno that one hooked call took from the socket, and the next is to report. It orders
  // nothing.
  std::atomic<std::uint8_t> owed_error = 0;

  // The kernel tells only one syscall why a connection has failed, and gives later reads a clean
  // end. So each syscall notes its error here, before its use ends. The note releases and failure
  // acquires, so that is_open, asked afterwards, tells whether it was about the same descriptor.
  void note_error(int error) {
    if (ends_connection(error)) failure_.store(std::uint8_t(error), std::memory_order_release);
  }
  [[nodiscard]] int failure() const { return failure_.load(std::memory_order_acquire); }

  // These tell a close how much care the connection needs.
  Relaxed<bool> wrote_last;      // Nothing has been read since the last write.
  Relaxed<bool> peer_has_ended;  // A read has reached the end.
  // Whether the process has forked since this was opened, so that another may be using the file.
  [[nodiscard]] bool has_crossed_fork() const { return forks_before_ != forks.load(); }
  static inline constinit std::atomic<std::uint32_t> forks = 0;

  // Counts cancel_waiters. An operation compares it around each wait, in case it was not listed
  // then.
  [[nodiscard]] std::uint32_t cancellations(Direction direction) const {
    return side(direction).cancellations.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool was_cancelled(std::uint32_t generation, Direction direction,
                                   std::uint32_t former_cancellations) const {
    return cancellations(direction) != former_cancellations && is_open(generation);
  }

  // From a reactor.
  void notify(std::uint32_t generation, std::uint32_t events);
  void complete(Operation& operation, int result);
  void forget(const Reactor& reactor);

  // The rest needs the lock, and is_open checked under it.
  SpinLock& lock() { return lock_; }
  WaitList& waiters(Direction direction) { return side(direction).waiters; }
  WriteTurn& write_turn() { return write_turn_; }
  PendingEvent*& event(Direction direction) { return side(direction).event; }
  // In place of is_open, for a context that was found by number.
  [[nodiscard]] bool is_open_as(int fd) const { return fd_ == fd && is_open(generation()); }

  // After release: whether a syscall may still be using the number, and where to wait for that.
  [[nodiscard]] bool is_in_use(std::uint32_t generation, unsigned own_uses = 0) const {
    const std::uint64_t state = state_.load(std::memory_order_acquire);
    return (state >> 32) == generation && (state & (kClosed - 1)) > own_uses;
  }
  WaitList& releasers() { return releasers_; }
  [[nodiscard]] bool has_operations() const { return !operations_.empty(); }

  // Holds a use until complete. False, with nothing done, if the descriptor is closed.
  bool begin(Operation& operation) {
    if (!begin_use(operation.ref.generation)) return false;
    operations_.push_back(operation);
    return true;
  }

  // Chooses the direction's waiters, marked as cancelled, and cancels its operations. False if all
  // were triggers, or none.
  bool cancel_waiters(Direction direction, WakeList& chosen);

  // While it has watchers, a bare descriptor is known to stay open, and is treated as an owned one.
  void count_watcher(int change, WakeList& chosen);
  [[nodiscard]] bool is_edge_triggered() const { return owned_ || watchers_ > 0; }
  // Drops every registration, and has the waiters make theirs again.
  void register_afresh(WakeList& chosen);

  // A reactor that watches the descriptor already and can stand in for `preferred`, or else that.
  Reactor& watcher_near(Reactor& preferred) const;
  // Has the reactor report the direction's next edge. Returns the errno or 0.
  int watch(Direction direction, Reactor& reactor);

 private:
  friend class FdArena;
  friend class FdUse;

  // state_ holds the generation in its upper half, then kClosed, then the number of uses.
  static constexpr std::uint64_t kClosed = std::uint64_t{1} << 31;

  struct Side {
    std::atomic<std::uint32_t> edges = 0;
    std::atomic<std::uint32_t> cancellations = 0;
    WaitList waiters;
    PendingEvent* event = nullptr;
  };
  struct Registration {
    Reactor* reactor;
    std::uint32_t events;
  };

  static bool is_open(std::uint64_t state, std::uint32_t generation) {
    return (state >> 31) == (std::uint64_t{generation} << 1);
  }
  [[nodiscard]] std::uint32_t generation() const {
    return static_cast<std::uint32_t>(state_.load(std::memory_order_relaxed) >> 32);
  }
  // Whether a closed descriptor's number is still taken, perhaps for long. Needs the lock.
  [[nodiscard]] bool lingers() const {
    return is_in_use(generation()) && (owned_ || !operations_.empty() || !releasers_.empty());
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
  void end_use() {
    delay_point();
    tsan_release(&state_);
    const auto former = state_.fetch_sub(1, std::memory_order_acq_rel);
    if (static_cast<std::uint32_t>(former) == kClosed + 1) [[unlikely]] {
      dispose();
    }
  }

  FdRef open(int fd, std::uint32_t generation, bool owned);
  bool retire(std::uint32_t generation, bool keep_open);
  void dispose();
  // In a forked child, where their uses, waits and locks will never end. False if it is closed.
  bool forget_other_threads();
  void leave_unneeded_reactors(const Reactor& except);

  std::atomic<std::uint64_t> state_ = kClosed;
  std::atomic<std::uint32_t> drained_at_ = 0;
  std::atomic<bool> irregular_ = false;
  std::atomic<std::uint8_t> failure_ = 0;
  SpinLock lock_;
  bool owned_ = false;
  int fd_ = -1;
  int watchers_ = 0;
  std::uint32_t forks_before_ = 0;
  std::array<Side, 2> sides_;
  WriteTurn write_turn_;
  WaitNodeList operations_;
  WaitList releasers_;
  absl::InlinedVector<Registration, 1> registrations_;
};

// Keeps a descriptor's number from being closed. False if it was closed already.
class FdUse {
 public:
  explicit FdUse(FdRef ref)
      : context_(ref.context != nullptr && ref.context->begin_use(ref.generation) ? ref.context
                                                                                  : nullptr) {}
  FdUse(const FdUse&) = delete;
  FdUse& operator=(const FdUse&) = delete;
  ~FdUse() {
    if (context_ != nullptr) context_->end_use();
  }

  explicit operator bool() const { return context_ != nullptr; }

 private:
  FdContext* context_;
};

}  // namespace fiberio::detail
