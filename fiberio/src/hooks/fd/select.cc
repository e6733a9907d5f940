#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <vector>

#include "hooks/fd/multiplex.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// Programs pass their descriptor limit with sets of the usual size, and get away with it because
// the kernel reads no further than the end of the process's table.
int within_table(int count) {
  if (count <= FD_SETSIZE) return count;
  FILE* status = std::fopen("/proc/self/status", "re");
  if (status == nullptr) return count;
  int table_size = count;
  for (std::array<char, 128> line = {}; std::fgets(line.data(), line.size(), status) != nullptr;) {
    if (std::sscanf(line.data(), "FDSize: %d", &table_size) == 1) break;
  }
  real::fclose(status);
  return std::min(count, table_size);
}

// The three sets of a select. They may be longer than an fd_set, and any may be null.
class Sets {
 public:
  Sets(int count, std::array<fd_set*, 3> callers)
      : count_(within_table(count)), callers_(callers), found_(3 * words()) {}

  // Calls pselect without waiting, on copies, so that the caller's sets stay as they are.
  int look(const sigset_t* mask) {
    std::array<fd_set*, 3> own = {};
    for (std::size_t set = 0; set < own.size(); ++set) {
      if (callers_[set] == nullptr || count_ == 0) continue;
      own[set] = reinterpret_cast<fd_set*>(found(set));
      std::memcpy(own[set], callers_[set], words() * sizeof(Word));
    }
    return real::pselect(count_, own[0], own[1], own[2], &kAtOnce, mask);
  }

  // Copies what the last look found to the caller's sets.
  void report() {
    for (std::size_t set = 0; set < callers_.size(); ++set) {
      if (callers_[set] == nullptr || count_ == 0) continue;
      std::memcpy(callers_[set], found(set), words() * sizeof(Word));
    }
  }

  [[nodiscard]] std::vector<pollfd> entries() const {
    constexpr std::array<short, 3> kEvents = {POLLIN, POLLOUT, POLLPRI};
    std::vector<pollfd> all;
    for (int fd = 0; fd < count_; ++fd) {
      for (std::size_t set = 0; set < callers_.size(); ++set) {
        const auto* bits = reinterpret_cast<const Word*>(callers_[set]);
        if (bits != nullptr && ((bits[fd / kBits] >> (fd % kBits)) & 1) != 0) {
          all.push_back({.fd = fd, .events = kEvents[set], .revents = 0});
        }
      }
    }
    return all;
  }

 private:
  using Word = unsigned long;
  static constexpr int kBits = sizeof(Word) * CHAR_BIT;

  [[nodiscard]] std::size_t words() const { return (count_ + std::size_t{kBits} - 1) / kBits; }
  Word* found(std::size_t set) { return &found_[set * words()]; }

  const int count_;
  const std::array<fd_set*, 3> callers_;
  std::vector<Word> found_;
};

// Leaves the time that remains in `left`, unless that is null.
int select_on(FiberState& fiber, int count, std::array<fd_set*, 3> callers,
              std::chrono::nanoseconds timeout, const sigset_t* mask, timeval* left) {
  Call call(fiber);
  const TimePoint end = end_of(timeout);
  Sets sets(count, callers);
  IoResult result = IoResult::from_syscall(sets.look(mask));
  if (!has_answer(result, mask) && timeout.count() > 0) {
    std::vector<pollfd> entries = sets.entries();
    result = wait_for_any(fiber, entries, end, mask, [&] {
      if (std::ranges::find(entries, kNeverOpen, &pollfd::fd) == entries.end()) {
        return sets.look(mask);
      }
      errno = EBADF;
      return -1;
    });
  }
  if (result.ok()) sets.report();
  if (left != nullptr) *left = to_timeval(end - now());
  return static_cast<int>(call.finish(result));
}

}  // namespace

FIBERIO_HOOK(int, select, int count, fd_set* readers, fd_set* writers, fd_set* urgent,
             timeval* timeout) {
  const HookedFiber fiber;
  const bool is_negative = timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0);
  if (!fiber || count < 0 || is_negative) {
    return real::select(count, readers, writers, urgent, timeout);
  }
  return select_on(*fiber, count, {readers, writers, urgent}, timeout_of(timeout), nullptr,
                   timeout);
}

FIBERIO_HOOK(int, pselect, int count, fd_set* readers, fd_set* writers, fd_set* urgent,
             const timespec* timeout, const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber || count < 0 || !is_acceptable(timeout)) {
    return real::pselect(count, readers, writers, urgent, timeout, mask);
  }
  return select_on(*fiber, count, {readers, writers, urgent}, timeout_of(timeout), mask, nullptr);
}

}  // namespace fiberio::detail::hooks
