#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace fiberio::detail {

// One direction of a connection: the bytes that have arrived and are not yet read, followed by
// those that are pending. They share one buffer, so a byte is copied only when written and read.
class ByteQueue {
 public:
  [[nodiscard]] std::size_t arrived() const { return arrived_; }
  [[nodiscard]] std::size_t pending() const { return storage_.size() - start_ - arrived_; }

  void write(std::string_view more) {
    // Waiting until half is spent means that each byte moves at most once, on average.
    if (start_ >= arrived_ + pending()) storage_.erase(0, std::exchange(start_, 0));
    storage_ += more;
  }
  void deliver(std::size_t count) { arrived_ += count; }
  std::size_t read(std::span<char> buffer) {
    const std::size_t count = std::min(buffer.size(), arrived_);
    storage_.copy(buffer.data(), count, start_);
    start_ += count;
    arrived_ -= count;
    return count;
  }

  void drop_arrived() { start_ += std::exchange(arrived_, 0); }
  void drop_pending_after(std::size_t count) {
    storage_.resize(start_ + arrived_ + std::min(count, pending()));
  }

 private:
  std::string storage_;
  std::size_t start_ = 0;  // What comes before this has been read.
  std::size_t arrived_ = 0;
};

}  // namespace fiberio::detail
