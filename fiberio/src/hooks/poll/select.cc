#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <vector>

#include "hooks/poll/multiplex.h"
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
class SelectQuery final : public Query {
 public:
  SelectQuery(int count, std::array<fd_set*, 3> callers, const sigset_t* mask)
      : Query(mask), count_(within_table(count)), callers_(callers), found_(3 * words()) {}

  // Calls pselect without waiting, on copies, so that the caller's sets stay as they are.
  int look(std::span<pollfd> entries) override {
    if (std::ranges::find(entries, kNeverOpen, &pollfd::fd) != entries.end()) {
      errno = EBADF;
      return -1;
    }
    std::array<fd_set*, 3> own = {};
    for (std::size_t set = 0; set < own.size(); ++set) {
      if (callers_[set] == nullptr || count_ == 0) continue;
      own[set] = reinterpret_cast<fd_set*>(found(set));
      std::memcpy(own[set], callers_[set], words() * sizeof(Word));
    }
    return real::pselect(count_, own[0], own[1], own[2], &kAtOnce, mask());
  }

  int collect(std::span<const pollfd> entries) override {
    // These are the events that put a descriptor in each set.
    constexpr std::array<short, 3> kReported = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR,
                                                POLLPRI};
    std::ranges::fill(found_, 0);
    int count = 0;
    for (const pollfd& entry : entries) {
      const std::size_t set = std::ranges::find(kEvents, entry.events) - kEvents.begin();
      if ((entry.revents & kReported[set]) == 0) continue;
      found(set)[entry.fd / kBits] |= Word{1} << (entry.fd % kBits);
      ++count;
    }
    return count;
  }

  // Copies what the last look found to the caller's sets.
  void report() {
    for (std::size_t set = 0; set < callers_.size(); ++set) {
      if (callers_[set] == nullptr || count_ == 0) continue;
      std::memcpy(callers_[set], found(set), words() * sizeof(Word));
    }
  }

  [[nodiscard]] std::vector<pollfd> entries() const {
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
  static constexpr std::array<short, 3> kEvents = {POLLIN, POLLOUT, POLLPRI};

  [[nodiscard]] std::size_t words() const { return (count_ + std::size_t{kBits} - 1) / kBits; }
  Word* found(std::size_t set) { return &found_[set * words()]; }

  const int count_;
  const std::array<fd_set*, 3> callers_;
  std::vector<Word> found_;
};

// Leaves the time that remains in `left`, unless that is null.
int select_on(FiberState& fiber, int count, std::array<fd_set*, 3> callers,
              std::chrono::nanoseconds timeout, const sigset_t* mask, timeval* left) {
  return static_cast<int>(Call::make(fiber, [&](Call& call) {
    const TimePoint end = end_of(timeout);
    SelectQuery query(count, callers, mask);
    std::vector<pollfd> entries;
    if (timeout.count() > 0) entries = query.entries();
    const IoResult result = query.run(call, entries, timeout);
    if (result.ok()) query.report();
    if (left != nullptr) *left = to_timeval(end - now());
    return result;
  }));
}

}  // namespace

FIBERIO_WORKER_HOOK(int, select, (count, readers, writers, urgent, timeout), int count,
                    fd_set* readers, fd_set* writers, fd_set* urgent, timeval* timeout) {
  const HookedFiber fiber;
  const bool is_negative = timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0);
  if (!fiber || count < 0 || is_negative) {
    return real::select(count, readers, writers, urgent, timeout);
  }
  return select_on(*fiber, count, {readers, writers, urgent}, timeout_of(timeout), nullptr,
                   timeout);
}

FIBERIO_WORKER_HOOK(int, pselect, (count, readers, writers, urgent, timeout, mask), int count,
                    fd_set* readers, fd_set* writers, fd_set* urgent, const timespec* timeout,
                    const sigset_t* mask) {
  const HookedFiber fiber;
  if (!fiber || count < 0 || !is_acceptable(timeout)) {
    return real::pselect(count, readers, writers, urgent, timeout, mask);
  }
  return select_on(*fiber, count, {readers, writers, urgent}, timeout_of(timeout), mask, nullptr);
}

}  // namespace fiberio::detail::hooks
