#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/io/descriptor_stream.h>
#include <fiberio/io/readiness.h>

#include "io/fd_operation.h"
#include "io/fd_state.h"

namespace fiberio {
namespace detail {
namespace {

absl::Status wait_until_ready(int fd, Direction direction, const char* operation) {
  refuse_in_simulation(operation, fd);
  // The reference is taken before the cancellation point, which may yield: by then the number could
  // be another file's.
  const IoResult result = watch_until_ready(FdState::borrow(fd), direction);
  return to_status(result, [&] { return absl::StrCat(operation, " on descriptor ", fd); });
}

}  // namespace

FdCase::FdCase(int fd, Direction direction) : wait_(FdState::borrow(fd), direction) {
  refuse_in_simulation("select on a real descriptor", fd);
}

FdCase::FdCase(FdRef stream, Trigger trigger)
    : wait_(stream, Interest::read),
      is_level_triggered_(trigger == Trigger::level),
      is_for_stream_(true) {
  refuse_in_simulation("select on a real descriptor", stream.fd);
  if (stream.context != nullptr) wait_.note_edges();
}

void FdCase::renew() {
  const FdRef ref = wait_.ref;
  const Direction direction = wait_.direction;
  std::destroy_at(&wait_);
  std::construct_at(&wait_, ref, direction);
  result_ = kWouldBlock;
}

SelectCase::Binding FdCase::bind() {
  probed_.reset();  // An earlier select may have ended before it tried this case.
  if (wait_.ref.context == nullptr) return {awaited_by(wait_)};
  return {awaited_by(wait_), &wait_.ref.context->lock(), &wait_.list(), &wait_};
}

// A failure commits the case too. The lock keeps the descriptor open during the probe, and keeps
// its events from being reported.
bool FdCase::try_commit(WakeList& /*chosen*/) {
  const std::optional<short> probed = std::exchange(probed_, std::nullopt);
  if (!result_.would_block()) return true;
  if (is_level_triggered_ && wait_.ref.is_open()) wait_.note_edges();
  result_ = wait_.check();
  if (is_level_triggered_ && result_.would_block() && probed != 0) {
    result_ = probed ? IoResult() : probe(wait_.ref.fd, wait_.direction);
  }
  return !result_.would_block();
}

bool FdCase::to_probe(pollfd& entry) const {
  return is_level_triggered_ && wait_.ref.is_open() && to_poll(entry);
}

// A descriptor that is not open is left for the case's own probe to report.
void FdCase::note_probe(const pollfd& entry) {
  if ((entry.revents & POLLNVAL) == 0) probed_ = entry.revents;
}

// select holds the lock, which clang cannot see through the virtual call.
bool FdCase::get_ready_to_wait(Waiter& waiter) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  result_ = wait_.prepare(poller_for(waiter, wait_.ref));
  // epoll refuses a file whose readiness never changes, so there is no event to hear of.
  if (result_.error == EPERM) result_ = kWouldBlock;
  return result_.would_block();
}

bool FdCase::to_poll(pollfd& entry) const {
  entry = poll_entry(wait_.ref.fd, wait_.direction);
  return true;
}

absl::Status FdCase::failure() const {
  const auto what = [this] { return absl::StrCat("select on descriptor ", wait_.ref.fd); };
  if (wait_.cancelled || result_.outcome == Outcome::cancelled) {
    return interruption_status(Waiter::current().note_cancellation(), what);
  }
  const bool is_closed_stream = is_for_stream_ && !wait_.ref.is_open();
  return result_.would_block() || is_closed_stream ? absl::OkStatus() : to_status(result_, what);
}

absl::Status StreamCase::expand(CaseParts& parts) {
  descriptors_.clear();
  events_.clear();
  // Here the descriptor's readiness is the answer, so there is no need of a second pass.
  if (const DescriptorStream* direct = stream_->as_descriptor_stream();
      direct != nullptr && !direct->has_unread()) {
    parts.add(descriptors_.emplace_back(direct->descriptor().ref(), FdCase::Trigger::level));
    return absl::OkStatus();
  }
  const absl::StatusOr<bool> is_readable = ReadCheck(*this).is_readable(*stream_);
  if (!is_readable.ok()) return is_readable.status();
  if (*is_readable) return expand_as_ready(parts);
  if (descriptors_.empty() && events_.empty()) {
    return absl::FailedPreconditionError(
        "select on a Stream: its check_readable answered false, and named nothing to wait for");
  }
  for (FdCase& each : descriptors_) parts.add_hint(each);
  for (EventPart& each : events_) parts.add_hint(each);
  return absl::OkStatus();
}

absl::Status StreamCase::expand_as_ready(CaseParts& parts) {
  parts.add(ready_);
  return absl::OkStatus();
}

}  // namespace detail

absl::StatusOr<bool> ReadCheck::is_readable(Stream& stream) {
  using detail::FdCase;
  if (stream.has_unread()) return true;
  const DescriptorStream* direct = stream.as_descriptor_stream();
  if (direct == nullptr) return stream.check_readable(*this);

  const detail::FdRef ref = direct->descriptor().ref();
  const detail::FdUse use(ref);
  if (!use) return true;  // A read would fail at once.
  // The hint is made before the probe, so that it misses no event after that. A plain thread polls
  // for itself, so no edge is counted for it.
  const bool is_fiber = detail::Waiter::current().is_fiber();
  owner_->descriptors_.emplace_back(ref, is_fiber ? FdCase::Trigger::edge : FdCase::Trigger::level);
  const detail::IoResult result = detail::probe(ref.fd, Interest::read);
  if (result.would_block()) return false;
  owner_->descriptors_.pop_back();
  if (result.ok()) return true;
  return to_status(result, "select on a Stream");
}

void ReadCheck::repeat_when(std::shared_ptr<Event> event) {
  if (event == nullptr) throw std::invalid_argument("ReadCheck::repeat_when is given no Event");
  owner_->events_.emplace_back(std::move(event));
}

absl::Status wait_readable(int fd) {
  return detail::wait_until_ready(fd, Interest::read, "wait_readable");
}

absl::Status wait_writable(int fd) {
  return detail::wait_until_ready(fd, Interest::write, "wait_writable");
}

}  // namespace fiberio
