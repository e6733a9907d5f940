#include "net/blocking_accept.h"

#include <fcntl.h>
#include <pthread.h>

#include <exception>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include <fiberio/reactor/detail/unique_fd.h>
#include <fiberio/runtime/timeout.h>

#include "blocking/blocking_call.h"
#include "io/fd_operation.h"

namespace fiberio::detail {
namespace {

// Returns once the thread has an answer, or else with the reason for giving up.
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
  const IoResult waited = watch_until_ready(listener, Direction::write);
  return waited.ok() ? IoResult::failure(EINVAL) : waited;
}

}  // namespace

IoResult accept_on_thread(FdRef listener, absl::FunctionRef<int(int)> accept, TimePoint end) {
  // The thread gets its own number for the listener, which no close can take away.
  const IoResult copied = call_on(listener, [&] { return fcntl(listener.fd, F_DUPFD_CLOEXEC, 0); });
  if (!copied.ok()) return copied;
  const UniqueFd copy(static_cast<int>(copied.value));

  std::optional<IoResult> answer;
  IoResult waited;
  try {
    Timeout timeout(end);
    BlockingThread thread("fiberio-accept", [&] {
      answer = IoResult::from_syscall(accept(copy.get()));
      pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
      timeout.reset(std::chrono::seconds(0));
    });
    const absl::Cleanup stop = [&] { thread.cancel(); };
    waited = wait_for_thread(thread.call().finished, listener);
  } catch (const std::exception&) {
    waited = IoResult::failure(ENOBUFS);  // A connection that the thread has taken still counts.
  }
  const bool end_has_come = waited.outcome == Outcome::deadline_exceeded &&
                            Waiter::current().interruption() == Outcome::ok;
  return answer.value_or(end_has_come ? kWouldBlock : waited);
}

}  // namespace fiberio::detail
