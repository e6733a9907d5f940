#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>

namespace fiberio {

// Names one fiber, as std::thread::id does a thread. No two fibers of a process ever have the same
// one. Ids can be compared, hashed and printed, and their order says nothing of the fibers' ages.
class FiberId {
 public:
  constexpr FiberId() = default;  // That of no fiber, whose value is 0.
  constexpr explicit FiberId(std::uint64_t value) : value_(value) {}

  [[nodiscard]] constexpr std::uint64_t value() const { return value_; }

  friend constexpr auto operator<=>(FiberId, FiberId) = default;
  template <class Char, class Traits>
  friend auto& operator<<(std::basic_ostream<Char, Traits>& out, FiberId id) {
    return out << id.value_;
  }

 private:
  std::uint64_t value_ = 0;
};

}  // namespace fiberio

namespace std {

template <>
struct hash<fiberio::FiberId> {
  std::size_t operator()(fiberio::FiberId id) const noexcept {
    return std::hash<std::uint64_t>()(id.value());
  }
};

}  // namespace std
