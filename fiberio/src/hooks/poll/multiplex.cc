#include "hooks/poll/multiplex.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/container/fixed_array.h>

#include "hooks/fd/lifetime.h"
#include "hooks/fd/wait.h"
#include "hooks/poll/signal_watch.h"
#include "hooks/poll/watchable.h"
#include "hooks/real.h"
#include "hooks/waiting_thread.h"
#include "io/fd_state.h"

namespace fiberio::detail::hooks {
namespace {

void add_entry(Wait& wait, FdRef ref, int events) {
  constexpr int kWriting = POLLOUT | POLLWRNORM | POLLWRBAND;
  if (ref.context == nullptr) return;
  if ((events & kWriting) != 0) wait.add(ref, Direction::write);
  // Either direction hears of a hang-up or an error.
  if ((events & ~kWriting) != 0 || events == 0) wait.add(ref, Direction::read);
}

IoResult look_under_uses(Query& query, std::span<pollfd> entries, std::span<const FdRef> refs) {
  absl::FixedArray<std::optional<FdUse>, 8> uses(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].fd >= 0 && !uses[i].emplace(refs[i])) entries[i].fd = kNeverOpen;
  }
  return IoResult::from_syscall(query.look(entries));
}

// Whether the call asks only for input from a TCP socket that a read has emptied. A client that has
// just sent its request does that, and a look would find nothing. The edges must have been noted.
bool is_sure_to_wait(Wait& wait) {
  if (wait.all().size() != 1) return false;
  const FdWait& only = wait.all().front();
  return only.direction == Direction::read && wait.will_trust(only.ref) &&
         FdState::of(only.ref).is_drained(only.noted_edges());
}

// Takes the descriptors that the reactor must not watch out of its hands, and counts them. The
// fiber stays among their waiters, so that a close still wakes it.
int keep_from_reactor(Wait& wait) {
  int count = 0;
  for (FdWait& each : wait.all()) {
    if (!is_watchable(each.ref)) each.registering = Registering::none;
    if (each.registering == Registering::none) ++count;
  }
  return count;
}

// Parks while a thread waits on those descriptors, and leaves what it found in the entries. The
// thread reports to a descriptor's context as a reactor would, so the fiber's wait is the usual
// one.
IoResult park_beside_thread(Query& query, Wait& wait, std::span<pollfd> entries,
                            std::span<const FdRef> refs, TimePoint end) {
  std::vector<UniqueFd> duplicates;
  std::vector<pollfd> copies;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    entries[i].revents = 0;
    if (refs[i].context == nullptr || is_watchable(refs[i])) continue;
    const IoResult copied = call_on(refs[i], [&] { return fcntl(refs[i].fd, F_DUPFD_CLOEXEC, 0); });
    if (!copied.ok()) return copied.error == EBADF ? IoResult() : copied;
    const int duplicate = duplicates.emplace_back(static_cast<int>(copied.value)).get();
    copies.push_back({.fd = duplicate, .events = entries[i].events, .revents = 0});
    places.push_back(i);
  }
  if (places.empty()) return {};  // They have been closed.

  IoResult woken;
  {
    const WaitingThread thread([&, ref = refs[places.front()]] {
      query.block(copies);
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      ref.context->notify(ref.generation, EPOLLIN | EPOLLOUT);
    });
    woken = wait.park(end);
  }
  for (std::size_t i = 0; i < places.size(); ++i) entries[places[i]].revents = copies[i].revents;
  return woken;
}

}  // namespace

int Query::look(std::span<pollfd> entries) {
  return real::ppoll(entries.data(), entries.size(), &kAtOnce, mask_);
}

void Query::block(std::span<pollfd> entries) { real::poll(entries.data(), entries.size(), -1); }

int Query::collect(std::span<const pollfd> entries) {
  return static_cast<int>(std::ranges::count_if(entries, &pollfd::revents));
}

// EINTR ends the call only if that has a mask, since only the signals that a mask lets in are the
// call's own to report.
bool Query::is_answer(IoResult look) const {
  return look.ok() ? look.value != 0 : look.error != EINTR || mask_ != nullptr;
}

IoResult Query::run(Call& call, std::span<pollfd> entries, std::chrono::nanoseconds timeout) {
  if (timeout.count() == 0) return IoResult::from_syscall(look(entries));
  const IoResult result = wait_for_answer(call.fiber(), entries, end_of(timeout));
  if (result.ok()) call.yield_if_due();
  return result;
}

IoResult Query::wait_for_answer(FiberState& fiber, std::span<pollfd> entries, TimePoint end) {
  const TemporaryFd signals(watch_unblocked_signals(mask_));
  std::optional<NewSignals> new_signals;
  Wait wait(fiber);
  if (signals.get() >= 0) add_entry(wait, FdState::borrow(signals.get()), POLLIN);
  absl::InlinedVector<FdRef, 8> refs;
  for (const pollfd& entry : entries) {
    add_entry(wait, refs.emplace_back(FdState::borrow(entry.fd)), entry.events);
  }
  wait.note_edges();
  // If this wait fails, so does the one after the first look.
  if (entries.size() == 1 && is_sure_to_wait(wait)) wait.park(end);
  for (IoResult woken;;) {
    wait.note_edges();
    const IoResult found = look_under_uses(*this, entries, refs);
    if (is_answer(found)) return found;
    if (!found.ok()) continue;
    if (woken.outcome == Outcome::elapsed) return {};

    const int unwatchable = keep_from_reactor(wait);
    if (unwatchable == 0) {
      woken = wait.park(end);
    } else if (!new_signals) {
      add_entry(wait, FdState::borrow(new_signals.emplace().fd()), POLLIN);
      continue;
    } else {
      woken = park_beside_thread(*this, wait, entries, refs, end);
      new_signals->restore_events();
      if (const int count = collect(entries)) return IoResult::from_syscall(count);
    }
    if (is_interruption(woken.outcome)) return woken;
    if (woken.error == 0) continue;
    // The kernel refuses to nest an epoll set too deep, or to put too many above one file.
    stop_watching_sets(refs);
    if (keep_from_reactor(wait) == unwatchable) return IoResult::failure(ENOMEM);
  }
}

}  // namespace fiberio::detail::hooks
