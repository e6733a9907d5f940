#pragma once

#include <pthread.h>

#include <chrono>
#include <ctime>

#include "support/posix.h"
#include "support/require.h"

namespace fiberio::bench {

// The CPU time of the thread that constructs it, which any thread may read.
class ThreadCpuClock {
 public:
  ThreadCpuClock() {
    require(pthread_getcpuclockid(pthread_self(), &id_) == 0, "threads have no CPU clock");
  }

  [[nodiscard]] std::chrono::nanoseconds now() const { return read_clock(id_); }

 private:
  clockid_t id_ = {};
};

}  // namespace fiberio::bench
