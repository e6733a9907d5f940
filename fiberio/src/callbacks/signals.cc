// A signal comes by one of two ways. A handler takes it on whichever thread does not block it, so
// it works whichever threads exist. One that every thread blocks, as after an exec by a parent that
// did, stays pending, and a waiter reads it from a signalfd. No thread's mask is changed.
//
// Either way it is announced: that walks the receivers without a lock, sets the signal's bit in
// each that wants it, and writes its eventfd. A waiter empties the eventfd before it looks at the
// bits, so none is missed. A receiver is unlinked under the mutex and then waits until nobody is
// announcing. The list and that count are seq_cst: either the announcer misses the receiver, or the
// receiver sees the announcer.
//
// A forked child inherits the handler, but may have closed the descriptors and reused their
// numbers. So a receiver serves only the process that opened them. In any other, the signal gets
// its former disposition, until that process waits on the receiver and so opens its own.

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <optional>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/io/readiness.h>
#include <fiberio/io/signals.h>
#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/unique_fd.h>
#include <fiberio/sync/select.h>

#include "base/signal_handler.h"
#include "base/simulation.h"
#include "base/status.h"
#include "wait/thread_role.h"

namespace fiberio {
namespace detail {

struct SignalReceiver {
  explicit SignalReceiver(std::uint64_t signals) : wanted(signals) {}
  SignalReceiver(const SignalReceiver&) = delete;
  SignalReceiver& operator=(const SignalReceiver&) = delete;
  ~SignalReceiver();

  // Starts catching for the calling process, unless it does already. Returns the errno or 0.
  int open();

  const std::uint64_t wanted;
  // Stored once the descriptors are in place, and 0 until it has first been opened.
  std::atomic<pid_t> process = 0;
  std::optional<Descriptor> wakeup;   // The eventfd.
  std::optional<Descriptor> pending;  // The signalfd.
  std::atomic<std::uint64_t> arrived = 0;
  std::atomic<int> waiters = 0;
  std::atomic<SignalReceiver*> next = nullptr;

 private:
  void disown_inherited_descriptors();
};

namespace {

constexpr int kLastSignal = 64;

std::mutex receivers_mutex;  // Serialises changes to the handlers and to the list.
constinit std::array<SignalHandler, kLastSignal + 1> signal_handlers;
constinit std::atomic<SignalReceiver*> receivers = nullptr;
constinit std::atomic<int> announcers = 0;

std::uint64_t bit_of(int signal) { return std::uint64_t{1} << (signal - 1); }
int first_signal_in(std::uint64_t bits) { return std::countr_zero(bits) + 1; }
void for_each_signal_in(std::uint64_t bits, auto visit) {
  for (; bits != 0; bits &= bits - 1) visit(first_signal_in(bits));
}

// Tells each receiver that wants the signal. Returns false if only receivers of another process do.
bool announce(int signal) {
  const pid_t process = getpid();
  bool is_ours = false;
  bool is_inherited = false;
  ++announcers;
  for (SignalReceiver* each = receivers; each != nullptr; each = each->next) {
    if ((each->wanted & bit_of(signal)) == 0) continue;
    if (each->process != process) {
      is_inherited = true;
      continue;
    }
    is_ours = true;
    each->arrived |= bit_of(signal);
    detail::raise_eventfd(each->wakeup->ref().fd);
  }
  --announcers;
  return is_ours || !is_inherited;
}

void on_signal(int signal, siginfo_t* /*info*/, void* /*context*/) {
  const int saved_errno = errno;
  if (!announce(signal)) signal_handlers[signal].raise_with_former();
  errno = saved_errno;
}

// A forked child lacks the threads that may have held the mutex or been announcing.
void forget_other_threads() {
  std::construct_at(&receivers_mutex);
  announcers = 0;
}

bool can_be_waited_for(int signal) {
  if (signal == SIGKILL || signal == SIGSTOP || signal == SIGSEGV || signal == SIGBUS ||
      signal == SIGFPE || signal == SIGILL) {
    return false;
  }
  return signal >= 1 && signal <= kLastSignal && sigaction(signal, nullptr, nullptr) == 0;
}

// Returns a signal, or 0 if there is none.
int take_signal(SignalReceiver& receiver) {
  signalfd_siginfo pending = {};
  if (libc.read(receiver.pending->ref().fd, &pending, sizeof pending) > 0) {
    announce(static_cast<int>(pending.ssi_signo));
  }
  const int wakeup = receiver.wakeup->ref().fd;
  detail::clear_eventfd(wakeup);
  for (std::uint64_t bits = receiver.arrived; bits != 0;) {
    const std::uint64_t rest = bits & (bits - 1);
    if (!receiver.arrived.compare_exchange_weak(bits, rest)) continue;
    if (rest != 0) detail::raise_eventfd(wakeup);  // Other waiters may take the rest.
    return first_signal_in(bits);
  }
  return 0;
}

}  // namespace

int SignalReceiver::open() {
  if (process == getpid()) return 0;
  [[maybe_unused]] static const int kOnce = pthread_atfork(nullptr, nullptr, forget_other_threads);
  const std::lock_guard guard(receivers_mutex);
  if (process == getpid()) return 0;
  disown_inherited_descriptors();

  sigset_t signals;
  sigemptyset(&signals);
  for_each_signal_in(wanted, [&](int signal) { sigaddset(&signals, signal); });
  UniqueFd event_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  UniqueFd signal_fd(event_fd ? signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK) : -1);
  if (!signal_fd) return last_error();
  wakeup.emplace(std::move(event_fd));
  pending.emplace(std::move(signal_fd));
  // A child inherits neither pending signals nor waiters.
  arrived = 0;
  waiters = 0;

  const bool is_new = process.exchange(getpid()) == 0;
  if (is_new) {
    next = receivers.load();
    receivers = this;
  }
  for_each_signal_in(wanted, [&](int signal) {
    if (is_new) {
      signal_handlers[signal].install(signal, on_signal, SA_RESTART);
    } else {
      signal_handlers[signal].reinstall();
    }
  });
  return 0;
}

// In a forked child their numbers may belong to other files by now, so they are not closed.
void SignalReceiver::disown_inherited_descriptors() {
  for (std::optional<Descriptor>* each : {&wakeup, &pending}) {
    if (*each) (*each)->ref().release();
    each->reset();
  }
}

SignalReceiver::~SignalReceiver() {
  if (process == 0) return;
  const bool is_inherited = process != getpid();
  if (waiters != 0 && !is_inherited) destroyed_with_waiters("a Signals");
  const std::lock_guard guard(receivers_mutex);
  for_each_signal_in(wanted, [](int signal) { signal_handlers[signal].uninstall(); });
  std::atomic<SignalReceiver*>* link = &receivers;
  while (*link != this) link = &link->load()->next;
  *link = next.load();
  for (Backoff backoff; announcers != 0;) backoff.pause();
  if (is_inherited) disown_inherited_descriptors();
}

}  // namespace detail

absl::StatusOr<Signals> Signals::catch_these(std::initializer_list<int> signals) {
  detail::refuse_in_simulation("catching signals");
  std::uint64_t wanted = 0;
  for (const int signal : signals) {
    if (!detail::can_be_waited_for(signal)) {
      return absl::InvalidArgumentError(absl::StrCat("signal ", signal, " cannot be waited for"));
    }
    wanted |= detail::bit_of(signal);
  }
  if (wanted == 0) return absl::InvalidArgumentError("the list of signals is empty");
  auto receiver = std::make_unique<detail::SignalReceiver>(wanted);
  if (const int error = receiver->open()) return detail::errno_status(error, "catch signals");
  return Signals(std::move(receiver));
}

Signals::Signals(std::unique_ptr<detail::SignalReceiver> receiver)
    : receiver_(std::move(receiver)) {}
Signals::Signals(Signals&&) noexcept = default;
Signals& Signals::operator=(Signals&&) noexcept = default;
Signals::~Signals() = default;

absl::StatusOr<int> Signals::wait() {
  constexpr std::string_view kWhat = "wait for a signal";
  if (receiver_ == nullptr) return detail::errno_status(EBADF, kWhat);
  detail::SignalReceiver& receiver = *receiver_;
  if (const int error = receiver.open()) return detail::errno_status(error, kWhat);
  ++receiver.waiters;
  const absl::Cleanup leave = [&] { --receiver.waiters; };
  for (;;) {
    const absl::StatusOr<std::size_t> ready =
        select(on_readable(receiver.wakeup->fd()), on_readable(receiver.pending->fd()));
    if (!ready.ok()) return detail::reworded(ready.status(), kWhat);
    if (const int signal = detail::take_signal(receiver)) return signal;
  }
}

absl::StatusOr<int> wait_for_signal(std::initializer_list<int> signals) {
  absl::StatusOr<Signals> caught = Signals::catch_these(signals);
  return caught.ok() ? caught->wait() : caught.status();
}

}  // namespace fiberio
