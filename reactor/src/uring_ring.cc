#include <liburing.h>
#include <poll.h>

#include <atomic>
#include <cerrno>
#include <future>
#include <system_error>
#include <thread>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/reactor.h>
#include <fiberio/reactor/detail/request.h>
#include <fiberio/reactor/detail/ring.h>

#include "syscall_checks.h"

namespace fiberio::detail {
namespace {

// Neither is a limit: a full submission queue is submitted at once, and the kernel keeps
// completions that do not fit.
constexpr unsigned kSubmissions = 256;
constexpr unsigned kCompletions = 4096;
constexpr unsigned kSqpollIdleMilliseconds = 10;

// Any other tag is an operation's address.
constexpr std::uint64_t kEpollTag = 1;
constexpr std::uint64_t kCancellationTag = 2;

const char* why_not(int error) {
  switch (error) {
    case ENOSYS:
      return "io_uring: the kernel lacks it, or a seccomp filter hides it";
    case EPERM:
    case EACCES:
      return "io_uring: it is forbidden here, by kernel.io_uring_disabled or a container's policy";
    case EINVAL:
      return "io_uring: it needs Linux 6.1 or later";
    default:
      return "io_uring_setup";
  }
}

// Deferring gathers completions into batches, but it does not wake a thread that is polling the
// ring's descriptor, as a borrowed worker's may be.
unsigned completion_flags(bool always_driven, bool sqpoll) {
  if (sqpoll) return IORING_SETUP_SQPOLL;
  return IORING_SETUP_TASKRUN_FLAG |
         (always_driven ? IORING_SETUP_DEFER_TASKRUN : IORING_SETUP_COOP_TASKRUN);
}

void describe(io_uring_sqe* entry, int fd, const Request& request) {
  using Call = Request::Call;
  switch (request.call) {
    case Call::recv:
      io_uring_prep_recv(entry, fd, request.data, request.size, 0);
      if (request.likely_empty) entry->ioprio |= IORING_RECVSEND_POLL_FIRST;
      return;
    case Call::send:
      return io_uring_prep_send(entry, fd, request.data, request.size, MSG_NOSIGNAL);
    case Call::sendmsg:
      return io_uring_prep_sendmsg(entry, fd, static_cast<msghdr*>(request.data), MSG_NOSIGNAL);
    case Call::connect:
      return io_uring_prep_connect(entry, fd, static_cast<sockaddr*>(request.data), request.size);
    case Call::pread:
      return io_uring_prep_read(entry, fd, request.data, request.size, request.offset);
    case Call::pwrite:
      return io_uring_prep_write(entry, fd, request.data, request.size, request.offset);
    case Call::fsync:
      return io_uring_prep_fsync(entry, fd, 0);
  }
}

// TSan takes a read or write syscall to order what came before the write and after the read. It
// sees neither of these, so it is told.
void tell_tsan(decltype(&__tsan_acquire) edge) {
  static constinit char kernel = 0;
  if (edge != nullptr) [[unlikely]] {
    edge(&kernel);
  }
}

class UringRing final : public Ring {
 public:
  UringRing(Reactor& reactor, bool sqpoll) : reactor_(reactor), sqpoll_(sqpoll) {
    io_uring_params params = {};
    params.cq_entries = kCompletions;
    params.sq_thread_idle = sqpoll ? kSqpollIdleMilliseconds : 0;
    // It starts disabled, because the thread that enables it becomes its single issuer.
    params.flags = IORING_SETUP_R_DISABLED | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_CQSIZE |
                   IORING_SETUP_SUBMIT_ALL | completion_flags(reactor.is_always_driven(), sqpoll);
    if (const int error = -io_uring_queue_init_params(kSubmissions, &ring_, &params)) {
      throw std::system_error(error, std::generic_category(), why_not(error));
    }
    io_uring_ring_dontfork(&ring_);
#if IO_URING_VERSION_MAJOR * 100 + IO_URING_VERSION_MINOR >= 210
    io_uring_set_iowait(&ring_, false);  // Otherwise an idle worker counts as waiting for a disk.
#endif
  }
  ~UringRing() override { io_uring_queue_exit(&ring_); }

  void start() override {
    thread_ = std::this_thread::get_id();
    insist([this] { return io_uring_register(fd(), IORING_REGISTER_ENABLE_RINGS, nullptr, 0); });
    poll_epoll();
    flush();
  }

  void submit(RingOperation& operation) override {
    tell_tsan(__tsan_release);
    io_uring_sqe* entry = next_entry();
    describe(entry, operation.ref.fd, operation.request);
    io_uring_sqe_set_data(entry, &operation);
    ++in_flight_;
  }

  // With nothing to submit and nothing pending, it makes no syscall unless it blocks.
  void enter(bool block) override {
    queue_cancellations();
    check(io_uring_submit_and_wait(&ring_, block ? 1 : 0));
  }

  Reaped reap() override {
    Reaped reaped;
    for (unsigned left = io_uring_cq_ready(&ring_); left > 0; --left) {
      const io_uring_cqe& entry = ring_.cq.cqes[*ring_.cq.khead & ring_.cq.ring_mask];
      const std::uint64_t tag = entry.user_data;
      const int result = entry.res;
      io_uring_cq_advance(&ring_, 1);
      if (tag == kEpollTag) {
        reaped.epoll_is_ready = true;
      } else if (tag != kCancellationTag) {
        tell_tsan(__tsan_acquire);
        auto& operation = *reinterpret_cast<RingOperation*>(tag);
        operation.ref.context->complete(
            operation, result < 0 ? IoResult::failure(-result) : IoResult::from_syscall(result));
        ++reaped.operations;
      } else if (result == -EALREADY || result == -ENOENT) {
        cancel_again();
      }
    }
    if (reaped.epoll_is_ready) poll_epoll();
    in_flight_ -= reaped.operations;
    return reaped;
  }

  [[nodiscard]] bool is_idle() const override { return in_flight_ == 0; }

  void flush() override {
    queue_cancellations();
    insist([this] {
      const int result = io_uring_submit_and_wait(&ring_, 0);
      // A shortage after the first entry shows only as a short count.
      return result >= 0 && !sqpoll_ && io_uring_sq_ready(&ring_) > 0 ? -EAGAIN : result;
    });
  }

  void settle() override {
    // Each call finishes only a few of the operations that are ready.
    int calls_left = kCompletions / 16;
    do {
      queue_cancellations();
      check(io_uring_submit_and_get_events(&ring_));
      reap();
    } while ((IO_URING_READ_ONCE(*ring_.sq.kflags) & IORING_SQ_TASKRUN) != 0 && --calls_left > 0);
    flush();  // If that found the epoll set ready, polling it again finds the same.
  }

  void cancel(RingOperation& operation) override {
    if (std::exchange(operation.cancelling, true)) return;
    SpinGuard guard(lock_);
    unsent_.push_back(operation);
    const bool is_first = !has_unsent_.exchange(true, std::memory_order_relaxed);
    guard.unlock();
    if (is_first) reactor_.tickle();
  }

  void forget_cancellation(RingOperation& operation) override {
    const SpinGuard guard(lock_);
    operation.CancellationHook::unlink();
  }

  [[nodiscard]] bool is_this_threads() const override {
    return thread_ == std::this_thread::get_id();
  }
  [[nodiscard]] int fd() const override { return ring_.ring_fd; }

 private:
  using Cancellations =
      boost::intrusive::list<RingOperation, boost::intrusive::base_hook<CancellationHook>,
                             boost::intrusive::constant_time_size<false>>;

  // What was not submitted for want of memory stays queued for the next call.
  static void check(int result) {
    const bool may_pass =
        result == -EINTR || result == -EAGAIN || result == -EBUSY || result == -ENOMEM;
    if (result < 0 && !may_pass) fatal_syscall(-result, "io_uring_enter");
  }

  // Repeats a call that no later one would make up for, until it succeeds. EBUSY alone would not
  // pass by itself.
  template <class Call>
  static void insist(Call call) {
    for (Backoff backoff;; backoff.pause()) {
      const int result = call();
      check(result);
      if (result >= 0 || result == -EBUSY) return;
    }
  }

  io_uring_sqe* next_entry() {
    for (;;) {
      if (io_uring_sqe* entry = io_uring_get_sqe(&ring_)) [[likely]] {
        return entry;
      }
      check(io_uring_submit(&ring_));
      if (sqpoll_) check(io_uring_sqring_wait(&ring_));
    }
  }

  // The poll is one-shot, so that it reports a level: events that epoll_wait left behind come round
  // again.
  void poll_epoll() {
    io_uring_sqe* entry = next_entry();
    io_uring_prep_poll_add(entry, reactor_.epoll_fd(), POLLIN);
    io_uring_sqe_set_data64(entry, kEpollTag);
  }

  void queue_cancellations() {
    while (has_unsent_.load(std::memory_order_relaxed)) {
      SpinGuard guard(lock_);
      if (unsent_.empty()) {
        has_unsent_.store(false, std::memory_order_relaxed);
        return;
      }
      RingOperation& operation = unsent_.front();
      sent_.splice(sent_.end(), unsent_, unsent_.begin());
      guard.unlock();
      io_uring_sqe* entry = next_entry();
      io_uring_prep_cancel(entry, &operation, 0);
      io_uring_sqe_set_data64(entry, kCancellationTag);
      entry->flags |= IOSQE_CQE_SKIP_SUCCESS;
    }
  }

  // The kernel missed some operation, which was running or about to. One on a file ends by itself,
  // but one on a socket may go back to waiting.
  void cancel_again() {
    const SpinGuard guard(lock_);
    for (auto next = sent_.begin(); next != sent_.end();) {
      const auto each = next++;
      if (!each->request.is_for_file()) unsent_.splice(unsent_.end(), sent_, each);
    }
    has_unsent_.store(true, std::memory_order_relaxed);
  }

  io_uring ring_ = {};
  Reactor& reactor_;
  const bool sqpoll_;
  int in_flight_ = 0;
  std::thread::id thread_;  // Others read it through an operation, so after it was set.

  SpinLock lock_;
  Cancellations unsent_ ABSL_GUARDED_BY(lock_);
  Cancellations sent_ ABSL_GUARDED_BY(lock_);
  // This is only a hint to take the lock. Whoever sets it from elsewhere then tickles.
  std::atomic<bool> has_unsent_ = false;
};

}  // namespace

std::unique_ptr<Ring> Ring::make(Reactor& reactor, bool sqpoll) {
  // Closing a ring interrupts every thread that made or entered it, as a signal would. So it is not
  // made on the program's.
  return std::async(std::launch::async,
                    [&] { return std::make_unique<UringRing>(reactor, sqpoll); })
      .get();
}

}  // namespace fiberio::detail
