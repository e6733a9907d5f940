#include "callbacks/watcher_state.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/this_fiber.h>

#include "io/fd_operation.h"
#include "io/socket_option.h"
#include "wait/thread_role.h"

namespace fiberio::detail {
namespace {

constexpr short kFailure = POLLERR | POLLHUP;
constexpr short kEnd = kFailure | POLLRDHUP;

bool has_unread_bytes(int fd) {
  int count = 0;
  return ioctl(fd, FIONREAD, &count) == 0 && count > 0;
}

bool is_datagram_socket(int fd) { return socket_option(fd, SO_TYPE) == SOCK_DGRAM; }

int take_socket_error(FdRef ref) {
  const auto take = [&] {
    const int error = socket_option(ref.fd, SO_ERROR);
    FdState::of(ref).note_error(error);
    return error;
  };
  return static_cast<int>(call_on(ref, take).value);
}

// poll calls these kinds of file readable even at their end.
bool is_file_or_dev_null(int fd) {
  struct stat file = {};
  if (fstat(fd, &file) != 0) return false;
  return S_ISCHR(file.st_mode) ? file.st_rdev == makedev(1, 3)
                               : S_ISREG(file.st_mode) || S_ISBLK(file.st_mode);
}

}  // namespace

WatcherState::WatcherState(RuntimeState& runtime, FdRef ref, WatcherOptions options)
    : Trigger(runtime, CallbackNames::get().watcher, ref, false),
      callbacks_(std::move(options)),
      edge_triggered_(callbacks_.edge_triggered),
      is_file_(is_file_or_dev_null(ref.fd)) {
  side(Direction::read).callable = callbacks_.on_read != nullptr;
  side(Direction::write).callable = callbacks_.on_write != nullptr;
}

bool WatcherState::start(const std::shared_ptr<WatcherState>& watcher) {
  if (!watcher->enrol(watcher)) return false;
  WakeList chosen;
  WatcherState& self = *watcher;
  const SpinGuard guard(self.lock());
  self.wait(false, false);
  if (self.stopped_) {
    self.poke(chosen);
  } else if (self.is_open()) {
    self.counted_ = true;
    self.state_.count_watcher(1, chosen);
  }
  return true;
}

bool WatcherState::is_enabled(Direction direction) {
  const SpinGuard guard(lock());
  return side(direction).enabled;
}

IoResult WatcherState::enable(Direction direction) {
  WakeList chosen;
  const SpinGuard guard(lock());
  if (side(direction).enabled || stopped_) return {};
  if (!is_open()) return kNotOpen;
  if (edge_triggered_) {
    // This has the kernel report what is ready already, as an edge.
    side(direction).edges_seen = state_.edges(direction);
    state_.register_afresh(chosen);
  }
  // epoll refuses regular files, which are always ready and so have no edges.
  const IoResult watched = state_.watch(direction, reactor());
  if (!watched.ok() && (watched.error != EPERM || edge_triggered_)) return watched;
  is_always_ready_ = !watched.ok();
  side(direction).enabled = true;
  poke(chosen);
  return {};
}

void WatcherState::disable(Direction direction) {
  const SpinGuard guard(lock());
  side(direction).enabled = false;
}

void WatcherState::destroy() {
  if (process_.is_inherited()) return;
  WatcherOptions callbacks;  // They are destroyed here, unlocked, unless one of them is the caller.
  Waiter& waiter = Waiter::current();
  {
    WakeList chosen;
    const SpinGuard guard(lock());
    stop(chosen);
  }
  SpinGuard guard(lock());
  if (caller_ != nullptr) {
    if (caller_ == &waiter || is_exiting_from_inside()) return;
    WaitNode wait_node(waiter);
    waiter.wait_in(destroyer_, wait_node, guard,
                   {Awaited::descriptor("destroy a Watcher", ref().fd)}, Interruptible::no);
    guard.lock();
  }
  callbacks = std::move(callbacks_);
}

void WatcherState::stop(WakeList& chosen) {
  stopped_ = true;
  if (std::exchange(counted_, false) && is_open()) state_.count_watcher(-1, chosen);
  poke(chosen);
}

void WatcherState::step() {
  for (bool has_called = false; !stopped_;) {
    const IoResult polled = poll_enabled();
    if ((polled.value != 0 || !polled.ok()) && std::exchange(has_called, false)) {
      lock().unlock();
      this_fiber::yield();  // An always-ready descriptor must not keep the worker.
      lock().lock();
      continue;
    }
    Due due = polled.ok() ? interpret(static_cast<short>(polled.value)) : give_up(polled.error);
    if (!due.read && !due.write && due.error == 0) {
      const IoResult waiting =
          is_always_ready_ ? wait(false, false)
                           : wait(side(Direction::read).enabled, side(Direction::write).enabled);
      if (waiting.would_block()) return lock().unlock();
      due = give_up(waiting.error);
    }
    call(due);
    has_called = true;
  }
  WakeList chosen;
  destroyer_.choose_all(chosen);
  lock().unlock();
  finish();
}

IoResult WatcherState::poll_enabled() {
  pollfd polled = {.fd = ref().fd, .events = 0, .revents = 0};
  if (side(Direction::read).enabled) polled.events |= POLLIN | POLLRDHUP;
  if (side(Direction::write).enabled) polled.events |= POLLOUT;
  if (polled.events == 0) return {};
  if (!is_open()) return kNotOpen;
  if (const IoResult result = poll_now(polled); !result.ok()) return result;
  if ((polled.revents & POLLNVAL) != 0) return kNotOpen;
  return {.value = static_cast<std::size_t>(polled.revents)};
}

WatcherState::Due WatcherState::give_up(int error) {
  for (Side& each : sides_) each.enabled = false;
  // EBADF is the program's own close. Of anything else it must hear, or it would wait for ever.
  if (error != EBADF && callbacks_.on_error == nullptr) {
    print_warning([&] {
      return absl::StrCat(
          "a Watcher without on_error is disabled: ",
          errno_status(error, absl::StrCat("watch descriptor ", ref().fd)).message());
    });
  }
  return {.error = error};
}

WatcherState::Due WatcherState::interpret(short events) {
  if (!is_any_enabled()) return {};

  const bool readable = (events & POLLIN) != 0;
  const bool at_end = (events & kEnd) != 0 ? !(readable && has_unread_bytes(ref().fd))
                                           : is_file_ && readable && is_at_end_of_file();
  // A datagram socket's error can be taken and come back between two looks.
  const bool is_fresh_error =
      (events & kFailure) == POLLERR && is_datagram_socket(ref().fd) &&
      std::exchange(error_edges_, state_.edges(Direction::write)) != state_.edges(Direction::write);
  if ((!at_end && side(Direction::read).enabled) || is_fresh_error) end_reported_ = false;
  if ((events & kFailure) == 0 || is_fresh_error) failure_reported_ = false;

  Due due = at_end ? interpret_end(events) : Due{.read = is_news(Direction::read) && readable};
  if ((events & kFailure) == 0) due.write = is_news(Direction::write) && (events & POLLOUT) != 0;
  return due;
}

// The kernel's own files give false sizes, so the end is reported anew whenever reading has moved
// it.
bool WatcherState::is_at_end_of_file() {
  const int fd = ref().fd;
  const off_t offset = lseek(fd, 0, SEEK_CUR);
  if (std::exchange(former_offset_, offset) != offset) end_reported_ = false;
  struct stat file = {};
  if (fstat(fd, &file) != 0) return false;
  if (is_always_ready_ || (offset > 0 && offset >= file.st_size)) return offset >= file.st_size;
  // Some are really queues, which a trial read would take from. Those do not poll as writable.
  char byte = 0;
  return probe(fd, Direction::write).ok() && ::pread(fd, &byte, 1, offset) == 0;
}

// These conditions usually last for ever, so each is reported only once.
WatcherState::Due WatcherState::interpret_end(short events) {
  const bool has_on_error = callbacks_.on_error != nullptr;
  if (const int error = has_on_error && (events & POLLERR) != 0 ? take_socket_error(ref()) : 0) {
    // With the error taken, a read would mistake a reset for a clean end.
    if ((events & POLLHUP) != 0) end_reported_ = failure_reported_ = true;
    return {.error = error};
  }
  Due due = {.read = side(Direction::read).enabled && !std::exchange(end_reported_, true)};
  const bool can_report = has_on_error || side(Direction::write).enabled;
  if ((events & kFailure) != 0 && can_report && !std::exchange(failure_reported_, true)) {
    due.error = has_on_error ? EPIPE : 0;
    due.write = !has_on_error;
  }
  return due;
}

bool WatcherState::is_news(Direction direction) {
  const std::uint32_t edges = state_.edges(direction);
  return std::exchange(side(direction).edges_seen, edges) != edges || !edge_triggered_;
}

void WatcherState::call(Due due) {
  const bool was_enabled = is_any_enabled();
  // Each callback may have disabled the next, or closed the descriptor.
  const auto is_wanted = [&](Direction direction) { return side(direction).enabled && is_open(); };
  if (due.read && is_wanted(Direction::read)) call_unlocked(callbacks_.on_read);
  if (due.write && is_wanted(Direction::write)) call_unlocked(callbacks_.on_write);
  if (due.error != 0 && was_enabled && !is_any_enabled()) {
    failure_reported_ = false;  // It is reported if the watcher is enabled again.
  } else if (due.error != 0) {
    call_unlocked(callbacks_.on_error, errno_status(due.error, [this] {
                    return absl::StrCat("watch descriptor ", ref().fd);
                  }));
  }
}

template <class Function, class... Args>
void WatcherState::call_unlocked(Function& callback, Args... args) {
  if (stopped_ || callback == nullptr) return;
  caller_ = &Waiter::current();
  lock().unlock();
  invoke_callback(callback, std::move(args)...);
  lock().lock();
  caller_ = nullptr;
}

}  // namespace fiberio::detail
