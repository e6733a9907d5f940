#pragma once

#include <chrono>
#include <ctime>

#include "support/thread_cpu_clock.h"

namespace fiberio::bench {

// The CPU time of a server that shares its process with a client's thread: that of every other
// thread, so that helpers count. The server's thread constructs it, and the client's reads it.
class ServerCpuClock {
 public:
  [[nodiscard]] std::chrono::nanoseconds now() const {
    // The process's clock lags by up to a tick for a thread that is running on another CPU. Reading
    // that thread's own clock brings it up to date.
    static_cast<void>(server_.now());
    const std::chrono::nanoseconds process = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    return process - read_clock(CLOCK_THREAD_CPUTIME_ID);
  }

 private:
  ThreadCpuClock server_;
};

}  // namespace fiberio::bench
