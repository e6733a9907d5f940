// A stop token is read by code that never waits, perhaps on the very worker that would notice a
// deadline. So three parties may stop one:
//
//   - whoever cancels its waiter, through listener.h;
//   - a thread of the process's own, when a deadline comes;
//   - the waiter itself, when it reports an interruption, so that it never finds the token behind.

#include <pthread.h>

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>

#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/runtime/this_fiber.h>

#include "wait/listener.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

// Has listeners reviewed at given times. Its thread ends after a second without any.
class DeadlineThread {
 public:
  using Entries = std::multimap<TimePoint, std::shared_ptr<InterruptionListener>>;

  // A listener's entry. It stays in the map until it is removed, so that to move it needs no
  // memory.
  using Place = std::optional<Entries::iterator>;

  // It is never destroyed, since its thread may outlast main. A forked child has no such thread,
  // and must not review its parent's listeners, so it starts over.
  static DeadlineThread& get() {
    static DeadlineThread& thread = []() -> auto& {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&get()); });
      return *new DeadlineThread;
    }();
    return thread;
  }

  // Throws std::bad_alloc or std::system_error.
  void add(Place& place, std::shared_ptr<InterruptionListener> listener) {
    const std::lock_guard guard(mutex_);
    if (!is_running_) std::thread([this] { run(); }).detach();
    is_running_ = true;
    place = entries_.emplace(TimePoint::max(), std::move(listener));
  }

  // A listener must move its entry, or remove it, each time that it is reviewed.
  void move(Place& place, TimePoint time) {
    const std::lock_guard guard(mutex_);
    Entries::node_type node = entries_.extract(*place);
    node.key() = time;
    place = entries_.insert(std::move(node));
    if (time < wakes_at_) changed_.notify_one();
  }

  void remove(Place& place) {
    const std::lock_guard guard(mutex_);
    entries_.erase(*std::exchange(place, std::nullopt));
    if (entries_.empty() && wakes_at_ > now() + kIdleTime) changed_.notify_one();
  }

 private:
  static constexpr std::chrono::seconds kIdleTime{1};

  void run() {
    pthread_setname_np(pthread_self(), "fiberio-stop");
    std::unique_lock guard(mutex_);
    for (bool was_idle = false; !(was_idle && entries_.empty());) {
      const TimePoint time = now();
      if (!entries_.empty() && entries_.begin()->first <= time) {
        const std::shared_ptr<InterruptionListener> due = entries_.begin()->second;
        guard.unlock();
        due->review();
        guard.lock();
        continue;
      }
      // Most entries are removed before their time, so it does not wake for the end of each.
      const bool is_idle = entries_.empty();
      wakes_at_ = is_idle ? time + kIdleTime : entries_.begin()->first;
      was_idle = changed_.wait_until(guard, wakes_at_) == std::cv_status::timeout && is_idle;
    }
    is_running_ = false;
  }

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  Entries entries_;
  TimePoint wakes_at_;
  bool is_running_ = false;
};

// A fork in the middle of the first call would leave the child waiting for that for ever.
[[gnu::constructor]] void make_deadline_thread() { DeadlineThread::get(); }

class StopSource final : public InterruptionListener {
 public:
  static std::shared_ptr<StopSource> add_to(Waiter& waiter) {
    auto source = std::make_shared<StopSource>(waiter);
    if (source->state_->deadline != nullptr) {
      refuse_in_simulation("a stop_token under a Timeout");
      DeadlineThread::get().add(source->place_, source);
    }
    waiter.add_listener(source);
    source->review();
    return source;
  }

  explicit StopSource(const Waiter& waiter)
      : InterruptionListener(waiter.innermost_scope), state_(waiter.cancel_state()) {}

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

  [[nodiscard]] bool is_inherited() const { return process_.is_inherited(); }

  void review() noexcept override { settle(false); }
  void end() noexcept override { settle(true); }

 private:
  void settle(bool is_ending) {
    if (process_.is_inherited()) return;
    std::unique_lock guard(mutex_);
    const bool must_stop = is_stopping_ || (state_ && interruption_of(*state_) != Outcome::ok);
    if (must_stop || is_ending) state_.reset();
    is_stopping_ = must_stop;
    if (place_ && state_) DeadlineThread::get().move(place_, state_->deadline->earliest());
    if (place_ && !state_) DeadlineThread::get().remove(place_);
    guard.unlock();
    if (must_stop) source_.request_stop();
  }

  const ProcessStamp process_;
  std::stop_source source_;
  std::mutex mutex_;                  // Guards the rest, and comes before the DeadlineThread's.
  std::optional<CancelState> state_;  // It is empty once there is nothing more to look at.
  DeadlineThread::Place place_;
  bool is_stopping_ = false;
};

// A callback may have added or ended listeners, so each is held while it runs.
void stop_callers_tokens() {
  for (auto each = Waiter::current().listeners(); each != nullptr; each = each->outer)
    each->review();
}

}  // namespace
}  // namespace fiberio::detail

namespace fiberio::this_fiber {

// The listeners are all stop sources. A scope has at most one, which is replaced if it has stopped,
// since its Timeout may have been reset.
std::stop_token stop_token() {
  [[maybe_unused]] static const auto once = detail::before_reporting_interruption =
      detail::stop_callers_tokens;
  detail::Waiter& waiter = detail::Waiter::current();
  const auto* latest = static_cast<detail::StopSource*>(waiter.listeners().get());
  if (latest != nullptr && latest->scope == waiter.innermost_scope) {
    std::stop_token token = latest->token();
    if (!token.stop_requested() && !latest->is_inherited()) return token;
    waiter.end_listeners_of(waiter.innermost_scope);
  }
  return detail::StopSource::add_to(waiter)->token();
}

}  // namespace fiberio::this_fiber
