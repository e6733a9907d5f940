#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/reactor/detail/request.h>
#include <fiberio/reactor/detail/unique_fd.h>

#include "io/write_lock.h"
#include "worker/worker.h"

namespace fiberio::detail {

class ExitEntry;
class OneShotEvent;

// Whether a stream socket's errno says that its connection has failed. EPIPE does not: it also
// follows the peer's orderly close.
constexpr bool ends_connection(int error) {
  return error == ECONNRESET || error == ETIMEDOUT || error == ECONNABORTED ||
         error == ECONNREFUSED || error == EHOSTUNREACH || error == EHOSTDOWN ||
         error == ENETUNREACH || error == ENONET || error == EACCES || error == EPROTO;
}

enum class Guess : std::uint8_t { none, no, yes };
// Who may watch a descriptor for a hooked poll. A nested set is an epoll set that the reactor may.
enum class Watching : std::uint8_t { unknown, reactor, nested_set, thread };

// What the hooks remember of a descriptor, to save asking the kernel again. The number may have
// gone to another file unseen, so hooks/fd/wait.h bounds the harm of a wrong guess.
struct HookGuesses {
  void forget() {
    mode = 0;
    had_long_timeout_in = 0;
    last_wait_was_short = false;
    is_tcp = Guess::none;
    watching = Watching::unknown;
  }

  // These two hold an epoch of hooks/fd/settings.cc.
  Relaxed<std::uint32_t> mode;
  Relaxed<std::uint32_t> had_long_timeout_in;
  Relaxed<bool> last_wait_was_short;
  Relaxed<Guess> is_tcp;
  Relaxed<Watching> watching;
};

// What streams, callbacks and the hooks keep about a descriptor. Every FdContext is one of these,
// so it is never freed, and outlives a stream that is destroyed under its users.
class FdState final : public FdContext {
 public:
  using FdContext::FdContext;

  // Takes over a descriptor, which FdRef::close then closes.
  static FdRef adopt(UniqueFd fd);
  // Refers to any descriptor, owned or bare. The context is null if it is not open.
  static FdRef borrow(int fd);
  // Returns null if the number has never been used. The state may be closed.
  static FdState* find(int fd);
  static FdState& of(FdRef ref) { return static_cast<FdState&>(*ref.context); }

  // A short TCP read has emptied the socket, so the next one can wait without first failing. That
  // stops being true after a hang-up, an error or urgent data. Call mark_drained under a use, with
  // the count of read edges from before the read.
  void mark_drained(std::uint32_t read_edges) {
    if (!has_seen_more_than_data()) drained_at_ = read_edges;
  }
  // A plain thread polls for itself, so the count says nothing of what has come for it.
  [[nodiscard]] bool is_drained(std::uint32_t read_edges) const {
    return drained_at_ == read_edges && Worker::current() != nullptr;
  }

  // The kernel tells only one syscall why a connection has failed, and gives later reads a clean
  // end. So each syscall notes its error here, before its use ends. The note releases and failure
  // acquires, so that is_open, asked afterwards, tells whether it was about the same descriptor.
  void note_error(int error) {
    if (ends_connection(error)) failure_.store(std::uint8_t(error), std::memory_order_release);
  }
  [[nodiscard]] int failure() const { return failure_.load(std::memory_order_acquire); }

  // Call this under the use of a syscall that has moved a socket's bytes, or tried to.
  void note_transfer(Direction direction, IoResult result) {
    if (!result.ok()) note_error(result.error);
    if (direction == Direction::write) return;
    if (result.value > 0) wrote_last = false;
    // From other calls these mean a bad argument, but from a read they report an ICMP error.
    if (result.error == ENOPROTOOPT || result.error == EOPNOTSUPP) note_error(ECONNABORTED);
  }

  // Attempts a transfer on a socket, and notes its result. Call it under a use.
  [[gnu::always_inline]] IoResult attempt(const Request& request) {
    const IoResult result = request.attempt(fd());
    note_result(request, result);
    return result;
  }

  // Whether the process has forked since this was opened, so that another may be using the file.
  [[nodiscard]] bool has_crossed_fork() const { return forks_before_ != ProcessStamp::forks; }

  // The callback from add_event that is pending in the direction, or null.
  OneShotEvent*& event(Direction direction) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    return events_[static_cast<int>(direction)];
  }

  WriteLock write_lock;
  // These two tell a close whether it has to linger. A late write of either could reach the next
  // generation, so the values that cut lingering short are stored only under a use or the lock.
  Relaxed<bool> wrote_last;      // Nothing has been read since the last write.
  Relaxed<bool> peer_has_ended;  // A read has reached the end.
  // The same guess as is_drained, for a ring or an accept, where a wrong one costs only time.
  Relaxed<bool> likely_empty;
  // An errno that a hooked call or a batch of datagrams took from the socket, and the next call is
  // to report. It orders nothing.
  std::atomic<std::uint8_t> owed_error = 0;
  // The generation whose socket options the hooks have asked the kernel about.
  std::atomic<std::uint32_t> options_checked = 0;
  HookGuesses guesses;
  // The lingering close that has the number, if any. It outlasts its generation.
  std::atomic<ExitEntry*> exit_entry = nullptr;

 private:
  void on_open(std::uint32_t generation) override;
  void on_close(WakeList& chosen) override;
  void note_result(const Request& request, IoResult result) override {
    note_transfer(request.call == Request::Call::recv ? Direction::read : Direction::write, result);
  }
  void on_fork() override;

  Relaxed<std::uint32_t> drained_at_;
  Relaxed<std::uint32_t> forks_before_;
  std::atomic<std::uint8_t> failure_ = 0;
  std::array<OneShotEvent*, 2> events_ = {};
};

}  // namespace fiberio::detail
