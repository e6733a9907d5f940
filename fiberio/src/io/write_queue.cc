#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>

#include <absl/strings/str_cat.h>

#include <fiberio/io/write_queue.h>
#include <fiberio/runtime/runtime.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/mutex.h>

#include "runtime/status.h"
#include "runtime/strand.h"
#include "runtime/thread_role.h"

namespace fiberio {
namespace {

constexpr const char* kQueueWrite = "write to a WriteQueue";

}  // namespace

class WriteQueue::State {
 public:
  State(Stream& stream, Watermarks marks) : stream_(stream), marks_(marks) {
    sender_ = spawn({.name = "WriteQueue"}, [this] { send_for_ever(); });
  }

  absl::Status write(std::string_view data);
  absl::Status try_write(std::string_view data);
  absl::Status flush();
  [[nodiscard]] std::size_t unsent() const;

  void flush_for_exit();

 private:
  void send_for_ever();
  absl::Status send(std::string_view batch);
  void fail(absl::Status status);
  absl::Status append(std::string_view data);  // Needs the mutex.

  Stream& stream_;
  const Watermarks marks_;
  mutable Mutex mutex_;
  ConditionVariable queued_;
  ConditionVariable sent_;
  std::string gathered_;
  std::uint64_t total_queued_ = 0;
  std::uint64_t total_sent_ = 0;
  bool full_ = false;
  bool exiting_ = false;
  absl::Status error_;
  // Relaxed, since it matters only to the strand that it names.
  std::atomic<const detail::Strand*> sending_strand_ = nullptr;
  Fiber<> sender_;
};

absl::Status WriteQueue::State::write(std::string_view data) {
  std::unique_lock lock(mutex_);
  const absl::Status waited = sent_.wait(lock, [this] { return !full_ || !error_.ok(); });
  return waited.ok() ? append(data) : detail::reworded(waited, kQueueWrite);
}

absl::Status WriteQueue::State::try_write(std::string_view data) {
  const std::lock_guard lock(mutex_);
  if (full_ && error_.ok())
    return absl::ResourceExhaustedError(absl::StrCat(kQueueWrite, ": it is full"));
  return append(data);
}

absl::Status WriteQueue::State::flush() {
  std::unique_lock lock(mutex_);
  const std::uint64_t goal = total_queued_;
  const absl::Status waited = sent_.wait(lock, [&] { return total_sent_ >= goal || !error_.ok(); });
  return waited.ok() ? error_ : detail::reworded(waited, "flush a WriteQueue");
}

// The caller may be exiting because it was interrupted, and the stream may be waiting for the
// caller. So this goes on for just as long as the stream takes bytes.
void WriteQueue::State::flush_for_exit() {
  constexpr std::chrono::seconds kPatience{5};
  if (sending_strand_.load(std::memory_order_relaxed) == &detail::Strand::current()) return;
  const Shield shield;
  std::unique_lock lock(mutex_);
  exiting_ = true;
  while (total_sent_ < total_queued_ && error_.ok()) {
    const Timeout patience(kPatience);
    if (!sent_.wait(lock).ok()) return;
  }
}

std::size_t WriteQueue::State::unsent() const {
  const std::lock_guard lock(mutex_);
  return total_queued_ - total_sent_;
}

absl::Status WriteQueue::State::append(std::string_view data) {
  if (!error_.ok()) return error_;
  if (exiting_)
    return absl::FailedPreconditionError(absl::StrCat(kQueueWrite, ": the process is exiting"));
  gathered_.append(data);
  total_queued_ += data.size();
  full_ = total_queued_ - total_sent_ >= marks_.high;
  queued_.notify_one();
  return absl::OkStatus();
}

void WriteQueue::State::send_for_ever() {
  sending_strand_.store(&detail::Strand::current(), std::memory_order_relaxed);
  std::string batch;
  absl::Status status;
  while (status.ok()) {
    std::unique_lock lock(mutex_);
    if (gathered_.empty()) {
      // An idle connection should not keep what a burst needed.
      constexpr std::size_t kIdleCapacity = 4096;
      if (batch.capacity() > kIdleCapacity) batch.shrink_to_fit();
      if (gathered_.capacity() > kIdleCapacity) gathered_.shrink_to_fit();
    }
    status =
        detail::reworded(queued_.wait(lock, [this] { return !gathered_.empty(); }), kQueueWrite);
    batch.swap(gathered_);
    lock.unlock();
    try {
      if (status.ok()) status = send(batch);
    } catch (...) {
      fail(absl::UnknownError(absl::StrCat(kQueueWrite, ": the stream threw an exception")));
      throw;
    }
    batch.clear();
  }
  fail(std::move(status));
}

void WriteQueue::State::fail(absl::Status status) {
  std::unique_lock lock(mutex_);
  const bool cut_short = detail::is_interruption(status) && total_sent_ < total_queued_;
  error_ = std::move(status);
  sent_.notify_all();
  lock.unlock();
  if (cut_short) stream_.close();  // Nothing may follow half a message.
}

absl::Status WriteQueue::State::send(std::string_view batch) {
  while (!batch.empty()) {
    const absl::StatusOr<std::size_t> written = stream_.write(batch);
    if (!written.ok()) return written.status();
    batch.remove_prefix(*written);
    const std::lock_guard lock(mutex_);
    total_sent_ += *written;
    if (total_queued_ - total_sent_ <= marks_.low) full_ = false;
    sent_.notify_all();
  }
  return absl::OkStatus();
}

WriteQueue::WriteQueue(Stream& stream, Watermarks marks) {
  if (marks.low >= marks.high) {
    throw std::invalid_argument(absl::StrCat("a WriteQueue's low watermark, ", marks.low,
                                             ", is not below its high one, ", marks.high));
  }
  state_ = std::make_unique<State>(stream, marks);
}

WriteQueue::~WriteQueue() {
  if (detail::is_exiting_from_inside()) {
    // Nothing will wait for the sender to end, so it keeps the state.
    state_.release()->flush_for_exit();
  } else {
    flush().IgnoreError();
  }
}

absl::Status WriteQueue::write(std::string_view data) { return state_->write(data); }
absl::Status WriteQueue::try_write(std::string_view data) { return state_->try_write(data); }
absl::Status WriteQueue::flush() { return state_->flush(); }
std::size_t WriteQueue::unsent() const { return state_->unsent(); }

}  // namespace fiberio
