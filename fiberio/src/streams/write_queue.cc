#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <absl/strings/str_cat.h>
#include <boost/intrusive/list.hpp>

#include <fiberio/io/write_queue.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/runtime/timeout.h>
#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/condition_variable.h>
#include <fiberio/sync/mutex.h>

#include "base/status.h"
#include "runtime/launcher.h"
#include "runtime/lifeline.h"
#include "streams/write_piecewise.h"
#include "wait/thread_role.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr const char* kQueueWrite = "write to a WriteQueue";

absl::Status refusal(absl::StatusCode code, const char* cause) {
  return detail::error_status(code, [&] { return absl::StrCat(kQueueWrite, ": ", cause); });
}

}  // namespace

// The write that finds the queue empty spawns a sender, which ends once it is empty again. The
// mutex guards that too, so there is one sender exactly while there is something to send.
class WriteQueue::State {
 public:
  State(Stream& stream, Watermarks marks, const detail::FiberState& maker)
      : stream_(stream),
        marks_(marks),
        runtime_(detail::RuntimeState::of(maker.host())),
        home_(runtime_.home_for_callback()),
        lifeline_(runtime_.service<detail::Lifeline::Keeper>().lifeline()),
        sender_options_{.fd = maker.fd(),
                        .priority = maker.priority(),
                        .group = maker.group(),
                        .hooks = maker.spawned_with_hooks} {}

  // The handle's destructor cancels the sender and waits for it, once the mutex is free.
  ~State() {
    detail::FiberHandle last;
    const std::lock_guard lock(mutex_);
    last = std::move(sender_);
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
    const Shield shield;
    std::unique_lock lock(mutex_);
    if (sending_waiter_ == &detail::Waiter::current()) return;
    exiting_ = true;
    lock.unlock();
    flush_while_it_moves();
  }

  [[nodiscard]] std::size_t unsent() const {
    const std::lock_guard lock(mutex_);
    return total_queued_ - total_sent_;
  }

  const detail::ProcessStamp process;
  State* kept_before = nullptr;  // It links the states that are never destroyed.

 private:
  // Messages, end to end.
  class Batch {
   public:
    void append(std::string_view data) {
      if (data.size() > buffer_.capacity() - size_) {
        detail::IoBuffer larger(std::max(size_ + data.size(), 2 * buffer_.capacity()));
        bytes().copy(larger.data(), size_);
        buffer_ = std::move(larger);
      }
      size_ += data.copy(buffer_.data() + size_, data.size());
    }
    [[nodiscard]] std::string_view bytes() const { return {buffer_.data(), size_}; }

   private:
    detail::IoBuffer buffer_;
    std::size_t size_ = 0;
  };

  // A write that has found the queue full. The sender queues these itself, in order, as it makes
  // room. If they had to compete for the room, a bulk writer could win every time.
  struct WaitingWrite : boost::intrusive::list_base_hook<> {
    std::string_view data;
    absl::Status result;  // It is set when the write leaves the list.
  };

  // The caller holds the mutex, here and in the next two.
  absl::Status append(std::string_view data) {
    if (!error_.ok()) return error_;
    if (exiting_) return refusal(absl::StatusCode::kFailedPrecondition, "the process is exiting");
    if (data.empty()) return absl::OkStatus();
    try {
      if (!sender_.joinable() && !lifeline_->while_alive([this] { spawn_sender(); })) {
        return error_ = detail::to_status(detail::Outcome::cancelled, kQueueWrite);
      }
      gathered_.append(data);
    } catch (const std::bad_alloc&) {
      return detail::errno_status(ENOMEM, kQueueWrite);
    } catch (const std::system_error& error) {
      return detail::to_status(error);
    }
    total_queued_ += data.size();
    full_ = total_queued_ - total_sent_ >= marks_.high;
    return absl::OkStatus();
  }

  void append_waiting_writes() {
    for (; !waiting_.empty() && (!full_ || !error_.ok()); waiting_.pop_front()) {
      waiting_.front().result = append(waiting_.front().data);
    }
    sent_.notify_all();
  }

  // Unlike spawn, this never yields.
  void spawn_sender() {
    // Where fibers stay put, a sender that was free would wake an idle worker for each message.
    const bool is_pinned = !runtime_.dispatcher().moves_fibers() && !home_.status().is_stuck;
    sender_options_.worker = is_pinned ? std::optional(home_.index()) : std::nullopt;
    const std::string& name = detail::CallbackNames::get().write_queue;
    const detail::NewFiber created =
        detail::create_fiber(&runtime_, &sender_options_, [this] { send_all(); });
    created.fiber->name_text = &name;
    if (detail::simulation != nullptr) detail::simulation->process().take_in(*created.fiber);
    sending_waiter_ = created.fiber;
    sender_ = detail::FiberHandle(created.fiber);
    detail::launch(created);
  }

  // The sender's body. Once it has detached itself, the queue may be gone as soon as it unlocks.
  void send_all() {
    std::unique_lock lock(mutex_);
    while (total_sent_ < total_queued_) {
      const Batch batch = std::exchange(gathered_, {});
      lock.unlock();
      if (absl::Status status = send(batch.bytes()); !status.ok()) return fail(std::move(status));
      lock.lock();
    }
    sending_waiter_ = nullptr;
    if (sender_.joinable()) sender_.detach();
  }

  absl::Status send(std::string_view batch) try {
    return detail::write_piecewise(stream_, batch, [this](std::size_t size) {
      const std::lock_guard lock(mutex_);
      total_sent_ += size;
      if (total_queued_ - total_sent_ <= marks_.low) full_ = false;
      append_waiting_writes();
    });
  } catch (const std::bad_alloc&) {
    return detail::errno_status(ENOMEM, kQueueWrite);
  } catch (...) {
    fail(refusal(absl::StatusCode::kUnknown, "the stream threw an exception"));
    throw;
  }

  void fail(absl::Status status) {
    std::unique_lock lock(mutex_);
    error_ = std::move(status);
    gathered_ = {};
    append_waiting_writes();
    lock.unlock();
    // Nothing may follow half a message.
    if (detail::Waiter::current().interruption() != detail::Outcome::ok) stream_.close();
  }

  Stream& stream_;
  const Watermarks marks_;
  detail::RuntimeState& runtime_;  // Only for as long as the lifeline says.
  detail::Worker& home_;           // The same.
  const std::shared_ptr<detail::Lifeline> lifeline_;
  SpawnOptions sender_options_;
  mutable Mutex mutex_;
  ConditionVariable sent_;
  Batch gathered_;
  boost::intrusive::list<WaitingWrite> waiting_;  // It is empty unless the queue is full.
  std::uint64_t total_queued_ = 0;
  std::uint64_t total_sent_ = 0;
  bool full_ = false;
  bool exiting_ = false;
  absl::Status error_;
  detail::FiberHandle sender_;  // One that has failed stays, so no other follows it.
  const detail::Waiter* sending_waiter_ = nullptr;
};

WriteQueue::WriteQueue(Stream& stream, Watermarks marks) {
  if (marks.low >= marks.high) {
    throw std::invalid_argument(absl::StrCat("a WriteQueue's low watermark, ", marks.low,
                                             ", is not below its high one, ", marks.high));
  }
  const detail::FiberState* maker = detail::FiberState::current();
  if (maker == nullptr) detail::fatal("a WriteQueue is made outside a fiber");
  state_ = std::make_unique<State>(stream, marks, *maker);
}

WriteQueue::~WriteQueue() {
  const bool is_inherited = state_->process.is_inherited();  // The parent sends what is queued.
  if (!is_inherited && !detail::is_exiting_from_inside()) {
    state_->flush_while_it_moves();
    return;
  }
  // Nothing can wait for the sender to end, so the state lasts as long as the process.
  static constinit std::atomic<State*> last_kept = nullptr;
  State* kept = state_.release();
  kept->kept_before = last_kept.exchange(kept);
  if (!is_inherited) kept->flush_for_exit();
}

absl::Status WriteQueue::write(std::string_view data) { return state_->write(data); }
absl::Status WriteQueue::try_write(std::string_view data) { return state_->try_write(data); }
absl::Status WriteQueue::flush() { return state_->flush(); }
std::size_t WriteQueue::unsent() const { return state_->unsent(); }

}  // namespace fiberio
