#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include <fiberio/schedulers/policy.h>

namespace fiberio {

// One shared queue in strict arrival order. A fiber may resume on any worker.
std::unique_ptr<Policy> fifo();

// A queue per worker; an idle worker steals half of a busy one's. A woken fiber joins its waker's
// queue.
std::unique_ptr<Policy> work_stealing();

// A queue per worker, and no stealing. Descriptors are dealt to the workers in turn, and a fiber
// that a descriptor wakes runs on that descriptor's worker.
std::unique_ptr<Policy> fd_affinity();

// The default. As work_stealing, but a fiber stays on the thread where it first ran, so it never
// touches another thread's errno or thread_local.
std::unique_ptr<Policy> sticky();

// Group i gets CPU time in proportion to weights[i] while it has work, however long its turns and
// however many its fibers, pinned ones included. What it cannot use goes to the others, and is not
// saved up. A fiber is in group 0 unless SpawnOptions::group or this_fiber::set_group says
// otherwise, and may resume on any worker. Throws std::invalid_argument unless there are from 1 to
// kMaxGroups weights, each from 1 to 1,000,000.
std::unique_ptr<Policy> fair_share(std::vector<int> weights);

// The names that make_policy knows: "fifo", "work-stealing", "fd-affinity" and "sticky".
std::span<const std::string_view> policy_names();

// A built-in policy by name. Letter case, surrounding spaces and '_' or ' ' for '-' do not matter.
// Fails with kInvalidArgument, listing the known names.
absl::StatusOr<std::unique_ptr<Policy>> make_policy(std::string_view name);

}  // namespace fiberio
