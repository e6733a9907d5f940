#pragma once

#include <fiberio/schedulers/detail/fatal.h>
#include <fiberio/sync/detail/select_case.h>
#include <fiberio/sync/event.h>

namespace fiberio::detail {

class EventCase : public PlainCase {
 public:
  explicit EventCase(Event& event, const char* what = "wait for an Event")
      : event_(&event), what_(what) {}
  // The event is null for a future that was moved from, which only `when(false)` allows.
  EventCase(Event* event, const char* what) : event_(event), what_(what) {}

  Binding bind() final {
    if (event_ == nullptr) fatal("a select waits for a Future that was moved from");
    return {{what_, &event_->lock_}, &event_->lock_, &event_->waiters_, &wait_node_};
  }
  bool try_commit(WakeList& /*chosen*/) final ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return event_->set_;
  }
  [[nodiscard]] bool was_performed() const final { return true; }

 private:
  Event* event_;
  const char* what_;
  WaitNode wait_node_;
};

class TimeCase : public PlainCase {
 public:
  explicit TimeCase(TimePoint time) : time_(time) {}

  Binding bind() final { return {.due = time_}; }
  bool try_commit(WakeList& /*chosen*/) final { return now() >= time_; }

 private:
  TimePoint time_;
};

class FallbackCase : public PlainCase {
 public:
  FallbackCase() { kind = Kind::fallback; }
};

}  // namespace fiberio::detail
