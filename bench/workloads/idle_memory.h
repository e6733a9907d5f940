#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>

#include "harness/workload.h"
#include "support/posix.h"

namespace fiberio::bench {

inline constexpr const char* kKibEach = "kib";
// What a connection moves each way before it goes idle, in the rows that follow a large transfer.
inline constexpr std::size_t kLargeTransferBytes = std::size_t{256} * 1024;

// Measures how much a process grows, in resident memory and page tables, from construction on.
class Growth {
 public:
  explicit Growth(pid_t process) : status_("/proc/" + std::to_string(process) + "/status") {}

  [[nodiscard]] Figures for_each_of(std::int64_t count) const {
    const auto kib = static_cast<double>(footprint() - before_) / 1024;
    return {{kTime, nanoseconds_each(Clock::now() - start_, count)},
            {kKibEach, kib / static_cast<double>(count)}};
  }

 private:
  [[nodiscard]] std::int64_t footprint() const {
    return bytes_in(status_, "VmRSS:") + bytes_in(status_, "VmPTE:");
  }

  std::string status_;
  std::int64_t before_ = footprint();
  Clock::time_point start_ = Clock::now();
};

// The runtime promises to give memory back within two seconds of a load's end.
inline void let_memory_settle() { std::this_thread::sleep_for(std::chrono::milliseconds(2200)); }

}  // namespace fiberio::bench
