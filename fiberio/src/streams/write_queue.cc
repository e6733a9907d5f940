#include <atomic>
#include <chrono>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/io/write_queue.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/runtime/runtime.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/mutex.h>

#include "base/status.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr const char* kQueueWrite = "write to a WriteQueue";

absl::Status refusal(absl::StatusCode code, const char* cause) {
  return detail::error_status(code, [&] { return absl::StrCat(kQueueWrite, ": ", cause); });
}

}  // namespace

class WriteQueue::State {
 public:
  State(Stream& stream, Watermarks marks) : stream_(stream), marks_(marks) {
    sender_ = spawn({.name = "WriteQueue"}, [this] { send_for_ever(); });
  }

  absl::Status write(std::string_view data) {
    if (absl::Status status = detail::cancellation_point(kQueueWrite); !status.ok()) return status;
    std::unique_lock lock(mutex_);
    if (!full_ || !error_.ok()) return append(data);
    WaitingWrite write;
    write.data = data;
    waiting_.push_back(write);
    const absl::Status waited = sent_.wait(lock, [&] { return !write.is_linked(); });
    if (!write.is_linked()) return std::move(write.result);
    waiting_.erase(waiting_.iterator_to(write));
    return detail::reworded(waited, kQueueWrite);
  }

  absl::Status try_write(std::string_view data) {
    const std::lock_guard lock(mutex_);
    if (full_ && error_.ok()) return refusal(absl::StatusCode::kResourceExhausted, "it is full");
    return append(data);
  }

  absl::Status flush() {
    std::unique_lock lock(mutex_);
    const std::uint64_t goal = total_queued_;
    const absl::Status waited =
        sent_.wait(lock, [&] { return total_sent_ >= goal || !error_.ok(); });
    return waited.ok() ? error_ : detail::reworded(waited, "flush a WriteQueue");
  }

  // A socket takes no write until a third of its buffer is free, which for a slow peer is seldom.
  // So what the stream has in transit counts as movement too.
  void flush_while_it_moves() {
    constexpr std::chrono::seconds kLongestStall{5};
    constexpr std::chrono::milliseconds kLookInterval{250};
    std::unique_lock lock(mutex_);
    std::pair<std::uint64_t, std::size_t> position;
    TimePoint give_up_at = now() + kLongestStall;
    while (total_sent_ < total_queued_ && error_.ok()) {
      if (detail::Waiter::current().interruption() != detail::Outcome::ok) return;
      const std::pair present(total_sent_, stream_.in_transit());
      if (std::exchange(position, present) != present) give_up_at = now() + kLongestStall;
      if (now() >= give_up_at) {
        return detail::print_warning([&] {
          return absl::StrCat("a WriteQueue is destroyed with ", total_queued_ - total_sent_,
                              " bytes unsent, since its stream has taken nothing for ",
                              kLongestStall.count(), " s");
        });
      }
      const Timeout look_again(kLookInterval);
      sent_.wait(lock).IgnoreError();
    }
  }

  // The caller may be exiting because it was interrupted, or be the sender itself.
  void flush_for_exit() {
    if (sending_waiter_.load(std::memory_order_relaxed) == &detail::Waiter::current()) return;
    const Shield shield;
    std::unique_lock lock(mutex_);
    exiting_ = true;
    lock.unlock();
    flush_while_it_moves();
  }

  [[nodiscard]] std::size_t unsent() const {
    const std::lock_guard lock(mutex_);
    return total_queued_ - total_sent_;
  }

  const detail::ProcessStamp process;

 private:
  // A write that has found the queue full. The sender queues these itself, in order, as it makes
  // room. If they had to compete for the room, a bulk writer could win every time.
  struct WaitingWrite : boost::intrusive::list_base_hook<> {
    std::string_view data;
    absl::Status result;  // It is set when the write leaves the list.
  };

  // The caller holds the mutex, here and in append_waiting_writes.
  absl::Status append(std::string_view data) {
    if (!error_.ok()) return error_;
    if (exiting_) return refusal(absl::StatusCode::kFailedPrecondition, "the process is exiting");
    try {
      gathered_.append(data);
    } catch (const std::bad_alloc&) {
      return detail::errno_status(ENOMEM, kQueueWrite);
    }
    total_queued_ += data.size();
    full_ = total_queued_ - total_sent_ >= marks_.high;
    queued_.notify_one();
    return absl::OkStatus();
  }

  void append_waiting_writes() {
    for (; !waiting_.empty() && (!full_ || !error_.ok()); waiting_.pop_front()) {
      waiting_.front().result = append(waiting_.front().data);
    }
    sent_.notify_all();
  }

  void send_for_ever() {
    sending_waiter_.store(&detail::Waiter::current(), std::memory_order_relaxed);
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
      } catch (const std::bad_alloc&) {
        status = detail::errno_status(ENOMEM, kQueueWrite);
      } catch (...) {
        fail(refusal(absl::StatusCode::kUnknown, "the stream threw an exception"));
        throw;
      }
      batch.clear();
    }
    fail(std::move(status));
  }

  void fail(absl::Status status) {
    std::unique_lock lock(mutex_);
    const bool cut_short = detail::Waiter::current().interruption() != detail::Outcome::ok &&
                           total_sent_ < total_queued_;
    error_ = std::move(status);
    append_waiting_writes();
    lock.unlock();
    if (cut_short) stream_.close();  // Nothing may follow half a message.
  }

  absl::Status send(std::string_view batch) {
    while (!batch.empty()) {
      const absl::StatusOr<std::size_t> written = stream_.write(batch);
      if (!written.ok()) return written.status();
      batch.remove_prefix(*written);
      const std::lock_guard lock(mutex_);
      total_sent_ += *written;
      if (total_queued_ - total_sent_ <= marks_.low) full_ = false;
      append_waiting_writes();
    }
    return absl::OkStatus();
  }

  Stream& stream_;
  const Watermarks marks_;
  mutable Mutex mutex_;
  ConditionVariable queued_;
  ConditionVariable sent_;
  std::string gathered_;
  boost::intrusive::list<WaitingWrite> waiting_;  // It is empty unless the queue is full.
  std::uint64_t total_queued_ = 0;
  std::uint64_t total_sent_ = 0;
  bool full_ = false;
  bool exiting_ = false;
  absl::Status error_;
  // It is relaxed, since it matters only to the waiter that it names.
  std::atomic<const detail::Waiter*> sending_waiter_ = nullptr;
  Fiber<> sender_;
};

WriteQueue::WriteQueue(Stream& stream, Watermarks marks) {
  if (marks.low >= marks.high) {
    throw std::invalid_argument(absl::StrCat("a WriteQueue's low watermark, ", marks.low,
                                             ", is not below its high one, ", marks.high));
  }
  state_ = std::make_unique<State>(stream, marks);
}

WriteQueue::~WriteQueue() {
  if (state_->process.is_inherited()) {
    std::ignore = state_.release();  // The parent sends what is queued.
  } else if (detail::is_exiting_from_inside()) {
    // Nothing will wait for the sender to end, so it keeps the state.
    state_.release()->flush_for_exit();
  } else {
    state_->flush_while_it_moves();
  }
}

absl::Status WriteQueue::write(std::string_view data) { return state_->write(data); }
absl::Status WriteQueue::try_write(std::string_view data) { return state_->try_write(data); }
absl::Status WriteQueue::flush() { return state_->flush(); }
std::size_t WriteQueue::unsent() const { return state_->unsent(); }

}  // namespace fiberio
