#pragma once

#include <thread>

#include "support/placement.h"
#include "support/require.h"

namespace fiberio::bench {

// For a client that polls without sleeping. It ends the process if the server stops answering, and
// lets the server run where the two share a CPU.
class Polling {
 public:
  void note(bool found_work) {
    empty_polls_ = found_work ? 0 : empty_polls_ + 1;
    require(empty_polls_ < kMaxEmptyPolls, "the server stopped answering");
    if (!found_work && shares_cpu_) std::this_thread::yield();
  }

 private:
  // In polls and not in time, so that suspending the program does not count as a stall.
  static constexpr int kMaxEmptyPolls = 50'000'000;

  int empty_polls_ = 0;
  bool shares_cpu_ = has_one_cpu();
};

}  // namespace fiberio::bench
