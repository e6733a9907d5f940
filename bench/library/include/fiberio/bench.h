#pragma once

// Measures a policy of your own beside the built-in ones. Link fiberio::bench, which needs Google
// Benchmark.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <fiberio/schedulers/policy.h>

namespace fiberio::bench {

struct NamedPolicy {
  // The heading of its column: letters, digits, '-', '_' and '.', and unlike any other heading.
  std::string name;
  // Called once for each run, since a policy serves one runtime.
  std::function<std::unique_ptr<Policy>()> make;
};

// The whole of a main function. Measures context-switch and wakeup latency on one worker, for each
// built-in policy and each of `policies`, and prints a table. --help lists the flags.
//
// Returns 0, or 1 if a run failed; the table then says why. A bad flag or NamedPolicy ends the
// process with status 1, naming the cause.
int run(int argc, char** argv, const std::vector<NamedPolicy>& policies = {});

}  // namespace fiberio::bench
