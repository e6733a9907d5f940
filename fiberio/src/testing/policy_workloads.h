#pragma once

#include <span>

#include "testing/policy_trial.h"

namespace fiberio::detail {

// A small program that leads a policy through one kind of wakeup. It runs on a plain thread, and
// ends under any order of turns, so that a policy may be as unfair as it likes. It throws if the
// system refuses it something.
struct PolicyWorkload {
  const char* name;
  void (*run)(PolicyTrial& trial);
};

// The simplest come first. The last shuts the runtime down.
std::span<const PolicyWorkload> policy_workloads();

}  // namespace fiberio::detail
