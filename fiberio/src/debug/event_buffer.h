#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

namespace fiberio::detail {

struct TraceEvent {
  enum class Kind : std::uint8_t { turn, idle, wake };

  std::uint64_t ticks = 0;
  union {
    const char* after;  // For a turn.
    int fd;             // For a wake.
  };
  std::uint32_t fiber = 0;
  std::uint16_t name_size = 0;
  Kind kind = Kind::idle;
  std::uint8_t reason = 0;
};

// The newest events that fit in a fixed space. Each is stored behind its fiber's name, so that the
// names are bounded too. The oldest is overwritten unseen, and so the buffer is read from the
// newest back. A record is never split: a lap ends early instead.
class EventBuffer {
 public:
  EventBuffer() = default;
  // Its pages are touched only as they fill.
  explicit EventBuffer(std::size_t size)
      : bytes_(std::make_unique_for_overwrite<char[]>(size)), size_(size) {}

  explicit operator bool() const { return bytes_ != nullptr; }
  [[nodiscard]] std::uint64_t pushed() const { return pushed_; }

  void push(TraceEvent event, std::string_view name) {
    event.name_size = static_cast<std::uint16_t>(std::min(name.size(), kLongestName));
    if (end_ + event.name_size + sizeof event > size_) [[unlikely]] {
      last_lap_end_ = std::exchange(end_, 0);
    }
    name.copy(&bytes_[end_], event.name_size);
    std::memcpy(&bytes_[end_ + event.name_size], &event, sizeof event);
    end_ += event.name_size + sizeof event;
    ++pushed_;
  }

  // Calls visit(event, name).
  template <class Visit>
  void for_each_from_newest(Visit visit) const {
    const auto read_back = [&](std::size_t end, std::size_t begin) {
      for (TraceEvent event = {}; end >= begin + sizeof event;) {
        end -= sizeof event;
        std::memcpy(&event, &bytes_[end], sizeof event);
        if (end < begin + event.name_size) return;
        end -= event.name_size;
        visit(event, std::string_view(&bytes_[end], event.name_size));
      }
    };
    read_back(end_, 0);
    read_back(last_lap_end_, end_);
  }

 private:
  static constexpr std::size_t kLongestName = 256;

  std::unique_ptr<char[]> bytes_;
  std::size_t size_ = 0;
  std::size_t end_ = 0;
  std::size_t last_lap_end_ = 0;
  std::uint64_t pushed_ = 0;
};

}  // namespace fiberio::detail
