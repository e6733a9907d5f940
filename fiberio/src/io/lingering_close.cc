#include "io/lingering_close.h"

#include <exception>
#include <memory>
#include <optional>

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/runtime/timeout.h>

#include "blocking/blocking_call.h"
#include "io/delivery.h"
#include "io/exit_entry.h"
#include "io/fd_state.h"
#include "io/socket_option.h"
#include "runtime/launcher.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

constexpr absl::string_view kMissedPayload = "fiberio/missed";

// Returns the worker that the caller is on or has lent its thread to, or null if there is none.
Worker* worker_at_hand() {
  Worker* worker = Worker::current();
  return worker != nullptr ? worker : ThreadWaiter::current().parker.lent_to();
}

// The entry owns the socket, unless there was no memory to make one.
void deliver_and_close(FdRef released, Delivery& delivery, const ExitEntry* entry) {
  const Shield shield;
  wait_until_released(released);
  delivery.wait();
  if (entry != nullptr) return entry->withdraw();
  kernel->close(released.fd);
}

// Leaves the socket to a fiber, or without a runtime to a thread. If there is no memory for that,
// the caller has to wait.
void continue_in_background(FdRef released, Delivery& delivery) noexcept {
  std::shared_ptr<ExitEntry> entry;
  try {
    entry = ExitEntry::add(released.fd, delivery);
    auto task = [released, delivery, entry]() mutable {
      deliver_and_close(released, delivery, entry.get());
    };
    const Worker* worker = worker_at_hand();
    if (worker == nullptr) {
      const BlockingThread left_behind("fiberio-close", std::move(task));
      return;
    }
    if (try_spawn(RuntimeState::of(*worker), nullptr, std::move(task), &CallbackNames::get().close))
      return;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is done below instead.
  }
  deliver_and_close(released, delivery, entry.get());
}

// A plain thread waits a little, which is usually enough and spares another thread.
bool is_delivered_soon(FdRef released, Delivery& delivery) {
  // A read or write that is still under way must not meet the shutdown, or a gap in its input.
  if (released.context->is_in_use(released.generation)) return false;
  if (worker_at_hand() != nullptr) return delivery.look();
  constexpr std::chrono::milliseconds kDelayedAck{50};
  const Timeout timeout(kDelayedAck);
  return delivery.wait() == Outcome::ok;
}

// Returns nothing if a plain close will do, or is what the program has asked for.
std::optional<Delivery::Terms> terms_for_close(FdRef ref, const StreamTarget& target) {
  using LastWrite = WriteLock::LastWrite;
  FdState& state = FdState::of(ref);
  const LastWrite last_write = state.write_lock.last_write_unless_held();
  if (last_write == LastWrite::none || last_write == LastWrite::torn) return {};
  if (state.peer_has_ended || state.failure() != 0) return {};
  // A forked child can neither use its parent's worker nor wait on it.
  Worker* worker = worker_at_hand();
  if (worker != nullptr && worker->reactor().is_inherited()) return {};

  FiberState* fiber = FiberState::current();
  const bool has_failed = last_write == LastWrite::failed;
  Delivery::Terms terms = {
      .is_shared = target.is_shared || state.has_crossed_fork(),
      .is_hurried = has_failed || (fiber != nullptr && fiber->interruption() != Outcome::ok),
      .warns = !has_failed,
      .needs_input = worker == nullptr};  // A plain thread may itself be the peer.
  terms.awaits_end = state.wrote_last && !terms.is_hurried;
  if (!terms.awaits_end && unacknowledged_bytes(ref.fd) == 0) return {};
  if (socket_option<linger>(ref.fd, SO_LINGER).l_onoff != 0) return {};
  return terms;
}

}  // namespace

void close_connection(FdRef ref, const StreamTarget& target) noexcept {
  std::optional<Delivery::Terms> terms;
  if (const FdUse use(ref); use) terms = terms_for_close(ref, target);
  if (!terms) return ref.close();
  if (!ref.release()) return;

  Delivery delivery(ref.fd, target.peer, *terms);
  if (is_delivered_soon(ref, delivery)) {
    kernel->close(ref.fd);
  } else {
    continue_in_background(ref, delivery);
  }
}

absl::Status finish_connection(FdRef ref, const StreamTarget& target) {
  const auto what = [&] { return "finish the connection to " + format_address(target.peer); };
  const FdState& state = FdState::of(ref);
  const int failure = state.failure();
  const Delivery::Terms terms = {.is_shared = target.is_shared || state.has_crossed_fork(),
                                 .awaits_end = state.wrote_last,
                                 .is_confirmed = true};
  UniqueFd fd = release_and_wait(ref);
  if (!fd) return errno_status(EBADF, what);
  if (failure != 0) return errno_status(failure, what);

  Delivery delivery(ref.fd, target.peer, terms);
  if (const Outcome outcome = delivery.wait(); outcome != Outcome::ok) {
    delivery.hurry();
    fd.release();
    continue_in_background(ref, delivery);
    return interruption_status(outcome, what);
  }
  if (delivery.error() == 0) return absl::OkStatus();
  absl::Status status = errno_status(delivery.error(), [&] {
    return absl::StrCat(what(), ", with ", delivery.unacknowledged(), " bytes unacknowledged");
  });
  if (delivery.error() == EPIPE) {
    status.SetPayload(kMissedPayload,
                      absl::Cord(absl::AlphaNum(delivery.unacknowledged()).Piece()));
  }
  return status;
}

bool missed_at_most(const absl::Status& status, std::size_t bytes) {
  const auto payload = status.GetPayload(kMissedPayload);
  std::size_t missed = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &missed) && missed <= bytes;
}

}  // namespace fiberio::detail
