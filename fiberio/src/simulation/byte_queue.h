#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace fiberio::detail {

class ByteQueue {
 public:
  [[nodiscard]] std::string_view bytes() const { return std::string_view(storage_).substr(start_); }
  [[nodiscard]] std::size_t size() const { return storage_.size() - start_; }
  [[nodiscard]] bool is_empty() const { return size() == 0; }

  void push(std::string_view more) { storage_ += more; }
  void pop(std::size_t count) {
    start_ += count;
    if (start_ >= size())
      storage_.erase(0, std::exchange(start_, 0));  // So each byte moves once, on average.
  }
  void move_to(ByteQueue& other, std::size_t count) {
    if (count == size() && other.is_empty()) return std::swap(*this, other);
    other.push(bytes().substr(0, count));
    pop(count);
  }
  void keep_first(std::size_t count) { storage_.resize(start_ + std::min(count, size())); }

 private:
  std::string storage_;
  std::size_t start_ = 0;
};

}  // namespace fiberio::detail
