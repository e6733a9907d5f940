#include "io/lingering_close.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/runtime/timeout.h>

#include "io/delivery.h"
#include "io/socket_option.h"
#include "runtime/callback.h"
#include "runtime/thread_strand.h"

namespace fiberio::detail {
namespace {

using LastWrite = WriteTurn::LastWrite;

constexpr absl::string_view kMissedPayload = "fiberio/missed";

// Keeps a delivery that runs in the background listed, since exit may come first, and ends every
// fiber and thread.
class ExitEntry : public boost::intrusive::list_base_hook<> {
 public:
  explicit ExitEntry(const Delivery& delivery) : delivery_(delivery) {
    List& list = List::get();
    const std::lock_guard guard(list.mutex);
    list.entries.push_back(*this);
    // Again if it has run already: a static's destructor may close a stream after that.
    // Only for the exiting thread, or workers that run on could put the end off for ever.
    if (!list.has_exit_handler && (list.exiting_thread == std::thread::id() ||
                                   list.exiting_thread == std::this_thread::get_id())) {
      list.has_exit_handler = std::atexit(deliver_all) == 0;
    }
  }
  ExitEntry(const ExitEntry&) = delete;
  ExitEntry& operator=(const ExitEntry&) = delete;
  ~ExitEntry() {
    List& list = List::get();
    const std::lock_guard guard(list.mutex);
    list.entries.erase(list.entries.iterator_to(*this));
  }

 private:
  struct List {
    static List& get() {
      static List& list = *new List;  // Never destroyed: fibers may outlast main.
      return list;
    }
    List() {
      // A forked child has none of those fibers and threads.
      pthread_atfork(nullptr, nullptr, [] {
        std::construct_at(&get().mutex);
        std::construct_at(&get().entries);
      });
    }

    std::timed_mutex mutex;
    boost::intrusive::list<ExitEntry> entries;
    bool has_exit_handler = false;
    std::thread::id exiting_thread;  // Once the handler has run.
  };

  // The fibers' workers may be stuck, or be the very thread that is exiting, so this does their
  // work on copies. Holding the mutex for a pass keeps those that still run from closing the
  // sockets.
  static void deliver_all() {
    constexpr std::chrono::milliseconds kPause{1};
    List& list = List::get();
    for (bool is_first_pass = true;; is_first_pass = false, std::this_thread::sleep_for(kPause)) {
      // A signal handler that calls exit may have interrupted the holder.
      const std::unique_lock lock(list.mutex,
                                  std::chrono::system_clock::now() + std::chrono::seconds(1));
      if (!lock) return;
      bool all_are_over = true;
      for (ExitEntry& each : list.entries) {
        // Workers that run on may add entries for ever.
        each.is_awaited_ |= is_first_pass;
        if (each.is_awaited_) all_are_over &= each.delivery_.look();
      }
      if (!all_are_over) continue;
      list.has_exit_handler = false;
      list.exiting_thread = std::this_thread::get_id();
      return;
    }
  }

  bool is_awaited_ = false;
  Delivery delivery_;
};

// The worker that the caller is on, or has lent its thread to. Null if there is none.
Worker* worker_at_hand() {
  Worker* worker = Worker::current();
  return worker != nullptr ? worker : ThreadStrand::current().lent_to();
}

void deliver_and_close(FdRef released, Delivery& delivery, std::unique_ptr<ExitEntry> entry) {
  const Shield shield;
  wait_until_released(released);
  delivery.wait();
  entry.reset();
  libc.close(released.fd);
}

// Leaves the socket to a fiber, or without a runtime to a thread. If there is no memory for that,
// the caller has to wait.
void continue_in_background(FdRef released, Delivery& delivery) noexcept {
  try {
    auto task = [released, delivery, entry = std::make_unique<ExitEntry>(delivery)]() mutable {
      deliver_and_close(released, delivery, std::move(entry));
    };
    const Worker* worker = worker_at_hand();
    if (worker == nullptr) return std::thread(std::move(task)).detach();
    if (try_spawn(worker->runtime(), nullptr, std::move(task), &CallbackNames::get().close)) return;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  deliver_and_close(released, delivery, nullptr);
}

// A plain thread waits a little, which is usually enough and spares another thread.
bool is_delivered_soon(FdRef released, Delivery& delivery) {
  const bool is_on_plain_thread = worker_at_hand() == nullptr;
  if (is_on_plain_thread) delivery.await_end_only_if_peer_talks();  // It may itself be the peer.
  // A read or write that is still under way must not meet the shutdown, or a gap in its input.
  if (released.context->is_in_use(released.generation)) return false;
  if (!is_on_plain_thread) return delivery.look();
  constexpr std::chrono::milliseconds kDelayedAck{50};
  const Timeout timeout(kDelayedAck);
  return delivery.wait() == Outcome::ok;
}

// Nothing if a plain close will do, or is what the program has asked for.
std::optional<Delivery::Terms> terms_for_close(FdRef ref, const StreamTarget& target) {
  FdContext& context = *ref.context;
  std::unique_lock guard(context.lock());
  const bool is_mid_write = context.write_turn().taken;
  const LastWrite last_write = context.write_turn().last_write;
  guard.unlock();
  if (is_mid_write || last_write == LastWrite::none || last_write == LastWrite::torn) return {};
  if (context.peer_has_ended || context.failure() != 0) return {};
  // A forked child can neither use its parent's worker nor wait on it.
  if (Worker* worker = worker_at_hand(); worker != nullptr && worker->reactor().is_inherited()) {
    return {};
  }

  FiberState* fiber = Worker::current_fiber();
  const bool has_failed = last_write == LastWrite::failed;
  Delivery::Terms terms = {
      .is_shared = target.is_shared || context.has_crossed_fork(),
      .is_hurried = has_failed || (fiber != nullptr && fiber->interruption() != Outcome::ok),
      .warns = !has_failed};
  terms.awaits_end = context.wrote_last && !terms.is_hurried;
  if (!terms.awaits_end && unacknowledged_bytes(ref.fd) == 0) return {};
  if (socket_option<linger>(ref.fd, SO_LINGER).l_onoff != 0) return {};
  return terms;
}

}  // namespace

void close_connection(FdRef ref, const StreamTarget& target) noexcept {
  std::optional<Delivery::Terms> terms;
  if (const FdUse use(ref); use) terms = terms_for_close(ref, target);
  if (!terms) {
    if (ref.context != nullptr) ref.context->close(ref.generation);
    return;
  }
  if (!ref.context->release(ref.generation)) return;

  Delivery delivery(ref.fd, target.peer, *terms);
  if (is_delivered_soon(ref, delivery)) {
    libc.close(ref.fd);
  } else {
    continue_in_background(ref, delivery);
  }
}

absl::Status finish_connection(FdRef ref, const StreamTarget& target) {
  const auto what = [&] { return "finish the connection to " + format_address(target.peer); };
  const int failure = ref.context->failure();
  const Delivery::Terms terms = {.is_shared = target.is_shared || ref.context->has_crossed_fork(),
                                 .awaits_end = ref.context->wrote_last,
                                 .is_confirmed = true};
  if (!ref.context->release(ref.generation)) return errno_status(EBADF, what);
  wait_until_released(ref);
  UniqueFd fd(ref.fd);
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
