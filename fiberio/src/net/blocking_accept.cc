#include "net/blocking_accept.h"

#include <fcntl.h>
#include <pthread.h>

#include <exception>
#include <optional>
#include <thread>

#include <fiberio/reactor/detail/unique_fd.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/event.h>

#include "io/fd_operation.h"

namespace fiberio::detail {
namespace {

// Returns ok once the thread has finished, or else the reason for giving up.
IoResult wait_for_thread(Event& finished, FdRef listener) {
  {
    // glibc loses a connection that comes at the very moment of the cancellation. So there is none
    // until the thread has had ample time to take the one that was seen.
    constexpr std::chrono::milliseconds kAmpleTime{50};
    const Shield shield;
    const Timeout timeout(kAmpleTime);
    if (finished.wait().ok()) return {};
  }
  // A listener is writable only once it has been shut down. The thread ends this wait by a Timeout.
  const IoResult waited = call_when_ready(listener, Direction::write,
                                          [&] { return probe(listener.fd, Direction::write); });
  return waited.ok() ? IoResult::failure(EINVAL) : waited;
}

}  // namespace

IoResult accept_on_thread(FdRef listener, absl::FunctionRef<int(int)> accept, TimePoint end) {
  // The thread's own number for the listener, which no close can take away.
  const IoResult copied = call_on(listener, [&] { return fcntl(listener.fd, F_DUPFD_CLOEXEC, 0); });
  if (!copied.ok()) return copied;
  const UniqueFd copy(static_cast<int>(copied.value));

  std::optional<IoResult> answer;
  IoResult waited;
  try {
    Timeout timeout(end);
    Event finished;
    std::thread thread([&] {
      answer = IoResult::from_syscall(accept(copy.get()));
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      finished.set();
      timeout.reset(std::chrono::seconds(0));
    });
    waited = wait_for_thread(finished, listener);
    if (!finished.is_set()) pthread_cancel(thread.native_handle());
    thread.join();
  } catch (const std::exception&) {
    return IoResult::failure(ENOBUFS);
  }
  const bool end_has_come = waited.outcome == Outcome::deadline_exceeded &&
                            Waiter::current().interruption() == Outcome::ok;
  return answer.value_or(end_has_come ? IoResult::failure(EAGAIN) : waited);
}

}  // namespace fiberio::detail
