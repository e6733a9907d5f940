#pragma once

#include <cstdint>
#include <optional>

#include <fiberio/schedulers/runnable.h>

namespace fiberio::detail {

// What a policy under test is given in place of a fiber. It answers as the fiber would, but
// outlives it and has list links of its own. So a policy that keeps it for too long touches no
// freed memory, and the fiber itself can be queued elsewhere whatever state the policy is in.
class StandIn final : public Runnable {
 public:
  explicit StandIn(Runnable& original) : fiber(&original) {
    scope_.deadline = &deadline_;
    deadline_.nest_in(nullptr);
    innermost_scope = &scope_;
  }

  // The fiber must be alive, and must not be running elsewhere. Only what has changed is written,
  // since on_turn_end may be reading this while another thread queues it.
  void copy_from_fiber() {
    const auto update = [](auto& own, auto value) {
      if (own != value) own = value;
    };
    update(worker_, static_cast<std::int16_t>(fiber->worker()));
    update(pin_, static_cast<std::int16_t>(fiber->pin()));
    update(group_, static_cast<std::int16_t>(fiber->group()));
    update(is_movable_, fiber->is_movable());
    update(priority_, fiber->priority());
    update(fd_, fiber->fd());
    deadline_.time = fiber->deadline();
  }

  Runnable* const fiber;

  // The auditor's record.
  bool is_queued = false;
  bool is_stranded = false;             // Every worker has gone to sleep while it was queued.
  std::optional<bool> withdraw_answer;  // The last, if it has been asked.
  int named_worker = kAnyWorker;
  const char* queued_by = nullptr;  // The names of the calls by which it last went in and came out.
  const char* released_by = "no call";

 private:
  Deadline deadline_{TimePoint::max()};
  CancelState scope_;
};

}  // namespace fiberio::detail
