#pragma once

// The waits of one hooked call, on any number of descriptors. FdWait has the protocol.
//
// The hooks see nearly every close, so their registrations are edge-triggered and last from one
// call to the next. But a raw syscall can give a number to another file unseen, and a wait that
// relied on the old registration would never end. So each call renews its registrations once, which
// costs a syscall for each descriptor.
//
// A busy descriptor is spared that. If its last wait was short, the next call's first wait is made
// on trust: it asks the kernel nothing, and relies on FdState's guesses. Such a wait lasts for
// kLongestTrust at most. The call then goes round again, and this time asks. So a change that the
// hooks did not see can delay a call by that long, and cannot hang it.

#include <chrono>

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/fd_wait.h>

#include "hooks/call.h"

namespace fiberio::detail::hooks {

inline constexpr std::chrono::milliseconds kLongestTrust{50};

class Wait {
 public:
  explicit Wait(FiberState& fiber) : fiber_(fiber) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() {
    for (FdWait& each : waits_) each.pass_turn();
  }

  // The descriptor must have a context. An attempt must follow before the next park.
  void add(FdRef ref, Direction direction) {
    waits_.emplace_back(ref, direction).registering = Registering::renew;
  }
  // Says that the call takes what it waits for, and would block only if any other such call would.
  // It then takes turns with those. It must have at most one descriptor.
  void consume() {
    for (FdWait& each : waits_) each.is_consumer = true;
  }
  [[nodiscard]] std::span<FdWait> all() { return {waits_.data(), waits_.size()}; }

  void note_edges() {
    for (FdWait& each : waits_) each.note_edges();
  }
  // Returns ok when it is worth trying again, which it also is after a close, since the attempt
  // then reports that as the kernel would. An errno means that a registration was refused.
  IoResult park(TimePoint until, TimePoint present = now());

  [[nodiscard]] bool has_parked() const { return has_parked_; }
  // Whether the next park would wait for this descriptor on trust.
  [[nodiscard]] bool will_trust(FdRef ref) const;

 private:
  IoResult park_until(TimePoint until);
  IoResult park_on_all(TimePoint until);

  FiberState& fiber_;
  absl::InlinedVector<FdWait, 2> waits_;
  bool has_parked_ = false;
};

}  // namespace fiberio::detail::hooks
