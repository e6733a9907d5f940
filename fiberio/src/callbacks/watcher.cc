#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>
#include <cstdint>

#include <absl/strings/str_cat.h>

#include <fiberio/io/watcher.h>
#include <fiberio/runtime/this_fiber.h>

#include "callbacks/trigger.h"
#include "io/fd_operation.h"
#include "io/socket_option.h"
#include "wait/thread_role.h"

namespace fiberio {
namespace detail {
namespace {

constexpr short kFailure = POLLERR | POLLHUP;
constexpr short kEnd = kFailure | POLLRDHUP;

bool has_unread_bytes(int fd) {
  int count = 0;
  return kernel->ioctl(fd, FIONREAD, &count) == 0 && count > 0;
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
  if (kernel->fstat(fd, &file) != 0) return false;
  return S_ISCHR(file.st_mode) ? file.st_rdev == makedev(1, 3)
                               : S_ISREG(file.st_mode) || S_ISBLK(file.st_mode);
}

std::string describe_watch(int fd) { return absl::StrCat("watch descriptor ", fd); }

}  // namespace

// The trigger behind a Watcher. Each step polls the descriptor and runs the callbacks that are due,
// until none is, and then waits for the directions that are enabled.
class WatcherState final : public Trigger {
 public:
  WatcherState(RuntimeState& runtime, FdRef ref, WatcherOptions options)
      : Trigger(runtime, CallbackNames::get().watcher, ref, false), options_(std::move(options)) {}

  [[nodiscard]] std::string describe() const override { return describe_watch(ref_.fd); }

  // It needs no lock, since the callbacks stay as they are until destroy has waited for them.
  [[nodiscard]] bool has_callback(Direction direction) const {
    return (direction == Direction::read ? options_.on_read : options_.on_write) != nullptr;
  }

  bool is_enabled(Direction direction) {
    const SpinGuard guard(lock());
    return side(direction).enabled;
  }

  IoResult enable(Direction direction) {
    WakeList chosen;
    const SpinGuard guard(lock());
    if (side(direction).enabled || stopped_) return {};
    if (!ref_.is_open()) return kNotOpen;
    if (options_.edge_triggered) {
      // This has the kernel report what is ready already, as an edge.
      side(direction).edges_seen = state_.edges(direction);
      state_.register_afresh(chosen);
    }
    // epoll refuses regular files, which are always ready and so have no edges.
    Registering registering = Registering::one_shot;  // It makes no difference under a watcher.
    const IoResult watched = state_.watch(direction, reactor(), registering);
    if (!watched.ok() && (watched.error != EPERM || options_.edge_triggered)) return watched;
    is_always_ready_ = !watched.ok();
    side(direction).enabled = true;
    poke(chosen);
    return {};
  }

  void disable(Direction direction) {
    const SpinGuard guard(lock());
    side(direction).enabled = false;
  }

  void destroy() {
    if (process_.is_inherited()) return;
    // The callbacks are destroyed here, with the lock released, unless one of them is the caller.
    WatcherOptions callbacks;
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
                     {Awaited::descriptor("destroy a Watcher", ref_.fd)}, Interruptible::no);
      guard.lock();
    }
    callbacks = std::move(options_);
  }

 private:
  struct Side {
    bool enabled = false;
    std::uint32_t edges_seen = 0;
  };

  // The callbacks that one poll of the descriptor calls for.
  struct Due {
    bool read = false;
    bool write = false;
    int error = 0;
  };

  absl::Status begin() override {
    WakeList chosen;
    const SpinGuard guard(lock());
    wait(false, false);
    if (stopped_) {
      poke(chosen);
    } else if (ref_.is_open()) {
      counted_ = true;
      state_.count_watcher(1, chosen);
    }
    return absl::OkStatus();
  }

  void stop(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) override {
    stopped_ = true;
    if (std::exchange(counted_, false) && ref_.is_open()) state_.count_watcher(-1, chosen);
    poke(chosen);
  }

  void step() ABSL_UNLOCK_FUNCTION(lock()) override {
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

  // The value of the result is the poll events that are ready.
  IoResult poll_enabled() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    pollfd polled = {.fd = ref_.fd, .events = 0, .revents = 0};
    if (side(Direction::read).enabled) polled.events |= POLLIN | POLLRDHUP;
    if (side(Direction::write).enabled) polled.events |= POLLOUT;
    if (polled.events == 0) return {};
    if (!ref_.is_open()) return kNotOpen;
    if (const IoResult result = poll_now(polled); !result.ok()) return result;
    if ((polled.revents & POLLNVAL) != 0) return kNotOpen;
    return {.value = static_cast<std::size_t>(polled.revents)};
  }

  // Disables both directions, since the descriptor cannot be watched.
  Due give_up(int error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    for (Side& each : sides_) each.enabled = false;
    // EBADF is the program's own close. Of anything else it must hear, or it would wait for ever.
    if (error != EBADF && options_.on_error == nullptr) {
      print_warning([&] {
        return absl::StrCat("a Watcher without on_error is disabled: ",
                            errno_status(error, describe()).message());
      });
    }
    return {.error = error};
  }

  Due interpret(short events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    if (!is_any_enabled()) return {};

    const bool readable = (events & POLLIN) != 0;
    const bool at_end = (events & kEnd) != 0 ? !(readable && has_unread_bytes(ref_.fd))
                                             : is_file_ && readable && is_at_end_of_file();
    // A datagram socket's error can be taken and come back between two looks.
    const bool is_fresh_error = (events & kFailure) == POLLERR && is_datagram_socket(ref_.fd) &&
                                std::exchange(error_edges_, state_.edges(Direction::write)) !=
                                    state_.edges(Direction::write);
    if ((!at_end && side(Direction::read).enabled) || is_fresh_error) end_reported_ = false;
    if ((events & kFailure) == 0 || is_fresh_error) failure_reported_ = false;

    Due due = at_end ? interpret_end(events) : Due{.read = is_news(Direction::read) && readable};
    if ((events & kFailure) == 0) due.write = is_news(Direction::write) && (events & POLLOUT) != 0;
    return due;
  }

  // Files in /proc and /sys give false sizes, so the end is reported anew whenever the offset has
  // moved.
  bool is_at_end_of_file() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    const int fd = ref_.fd;
    const off_t offset = lseek(fd, 0, SEEK_CUR);
    if (std::exchange(former_offset_, offset) != offset) end_reported_ = false;
    struct stat file = {};
    if (fstat(fd, &file) != 0) return false;
    if (is_always_ready_ || (offset > 0 && offset >= file.st_size)) return offset >= file.st_size;
    // Some are really queues, which a trial read would take from. Those do not poll as writable.
    char byte = 0;
    return probe(fd, Direction::write).ok() && ::pread(fd, &byte, 1, offset) == 0;
  }

  // The end of the input and a failure usually last for ever, so each is reported only once.
  Due interpret_end(short events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    const bool has_on_error = options_.on_error != nullptr;
    if (const int error = has_on_error && (events & POLLERR) != 0 ? take_socket_error(ref_) : 0) {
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

  // An edge-triggered watcher reports a direction only if it has had an event since the last time.
  bool is_news(Direction direction) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    const std::uint32_t edges = state_.edges(direction);
    return std::exchange(side(direction).edges_seen, edges) != edges || !options_.edge_triggered;
  }

  void call(Due due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    const bool was_enabled = is_any_enabled();
    // Each callback may have disabled the next, or closed the descriptor.
    const auto is_wanted = [&](Direction direction) {
      return side(direction).enabled && ref_.is_open();
    };
    if (due.read && is_wanted(Direction::read)) call_unlocked(options_.on_read);
    if (due.write && is_wanted(Direction::write)) call_unlocked(options_.on_write);
    if (due.error != 0 && was_enabled && !is_any_enabled()) {
      failure_reported_ = false;  // It is reported if the watcher is enabled again.
    } else if (due.error != 0) {
      call_unlocked(options_.on_error, errno_status(due.error, [this] { return describe(); }));
    }
  }

  template <class Function, class... Args>
  void call_unlocked(Function& callback, Args... args) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) {
    if (stopped_ || callback == nullptr) return;
    caller_ = &Waiter::current();
    lock().unlock();
    invoke_callback(callback, std::move(args)...);
    lock().lock();
    caller_ = nullptr;
  }

  Side& side(Direction direction) { return sides_[static_cast<int>(direction)]; }
  bool is_any_enabled() { return side(Direction::read).enabled || side(Direction::write).enabled; }

  WatcherOptions options_;
  const bool is_file_ = is_file_or_dev_null(ref_.fd);
  const ProcessStamp process_;
  std::array<Side, 2> sides_;
  // Whether the descriptor counts this among its watchers.
  bool counted_ ABSL_GUARDED_BY(lock()) = false;
  // Whether epoll has refused the descriptor, as it does a regular file.
  bool is_always_ready_ ABSL_GUARDED_BY(lock()) = false;
  bool stopped_ ABSL_GUARDED_BY(lock()) = false;
  bool end_reported_ ABSL_GUARDED_BY(lock()) = false;
  bool failure_reported_ ABSL_GUARDED_BY(lock()) = false;
  off_t former_offset_ ABSL_GUARDED_BY(lock()) = -1;
  std::uint32_t error_edges_ ABSL_GUARDED_BY(lock()) = 0;
  // The fiber that is running a callback, if any.
  const Waiter* caller_ ABSL_GUARDED_BY(lock()) = nullptr;
  WaitList destroyer_;  // Where ~Watcher waits for that fiber.
};

}  // namespace detail

absl::StatusOr<Watcher> Watcher::create(Runtime& runtime, int fd, WatcherOptions options) {
  if (detail::simulation != nullptr) [[unlikely]] {
    detail::refuse_in_simulation("a Watcher on a real descriptor", fd);
    detail::refuse_in_simulation("a Watcher on another runtime", runtime);
    detail::keep_on_this_host(options.on_read);
    detail::keep_on_this_host(options.on_write);
    detail::keep_on_this_host(options.on_error);
  }
  const auto what = [fd] { return detail::describe_watch(fd); };
  if (!options.on_read && !options.on_write) {
    return absl::InvalidArgumentError(what() + ": the read and write callbacks are both empty");
  }
  const detail::FdRef ref = detail::FdState::borrow(fd);
  if (ref.context == nullptr || detail::kernel->fcntl(fd, F_GETFD) < 0) {
    return detail::errno_status(EBADF, what());
  }
  auto state = std::make_shared<detail::WatcherState>(detail::RuntimeState::of(runtime), ref,
                                                      std::move(options));
  if (absl::Status status = detail::Trigger::start(state); !status.ok()) return status;
  return Watcher(std::move(state));
}

Watcher::~Watcher() {
  if (state_ != nullptr) state_->destroy();
}

absl::Status Watcher::enable(Interest interest) {
  if (state_ == nullptr || !state_->has_callback(interest)) {
    return absl::InvalidArgumentError("enable a Watcher: that direction's callback is empty");
  }
  // The pointer is copied, since a callback may destroy this handle as soon as it is enabled.
  const std::shared_ptr state = state_;
  return to_status(state->enable(interest), [&] { return state->describe(); });
}

void Watcher::disable(Interest interest) {
  if (state_ != nullptr) state_->disable(interest);
}

bool Watcher::is_enabled(Interest interest) const {
  return state_ != nullptr && state_->is_enabled(interest);
}

}  // namespace fiberio
