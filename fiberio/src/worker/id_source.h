#pragma once

#include <atomic>
#include <cstdint>

namespace fiberio::detail {

// Gives out fiber ids for one worker. It takes them from the process's counter in blocks, so that
// workers that spawn share no cache line.
class IdSource {
 public:
  [[nodiscard]] bool has_one() const { return next_ != end_; }
  std::uint64_t take_at_hand() { return next_++; }
  std::uint64_t take() {
    if (!has_one()) end_ = (next_ = take_shared(kBlock)) + kBlock;
    return take_at_hand();
  }

  // Any thread. Returns the first of `count` ids. The counter orders nothing.
  static std::uint64_t take_shared(std::uint64_t count = 1) {
    return first_free.fetch_add(count, std::memory_order_relaxed);
  }

 private:
  static constexpr std::uint64_t kBlock = 1000;
  static constinit std::atomic<std::uint64_t> first_free;

  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace fiberio::detail
