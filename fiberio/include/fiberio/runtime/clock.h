#pragma once

#include <chrono>
#include <cstdint>
#include <ratio>
#include <type_traits>

#include <fiberio/schedulers/time_point.h>

namespace fiberio {

// The clock that sleeps and timeouts follow. It is monotonic.
TimePoint now();

// Any chrono duration, rounded up to nanoseconds. One too long to fit saturates, so hours::max()
// means "for ever". Not-a-number counts as zero.
class Duration {
 public:
  template <class Rep, class Period>
  // NOLINTNEXTLINE(google-explicit-constructor): callers write sleep_for(5ms).
  constexpr Duration(std::chrono::duration<Rep, Period> duration) : value_(saturate(duration)) {}

  [[nodiscard]] constexpr std::chrono::nanoseconds nanoseconds() const { return value_; }

  // `start` plus this, or TimePoint's limit if that does not fit.
  [[nodiscard]] constexpr TimePoint after(TimePoint start) const {
    std::int64_t sum = 0;
    if (__builtin_add_overflow(start.time_since_epoch().count(), value_.count(), &sum)) {
      return value_.count() > 0 ? TimePoint::max() : TimePoint::min();
    }
    return TimePoint(Nanoseconds(sum));
  }

 private:
  using Nanoseconds = std::chrono::nanoseconds;

  template <class Rep, class Period>
  static constexpr Nanoseconds saturate(std::chrono::duration<Rep, Period> duration) {
    using Scale = std::ratio_divide<Period, std::nano>;
    if constexpr (std::is_integral_v<Rep> && Scale::den == 1) {
      std::int64_t count = 0;
      if (!__builtin_mul_overflow(duration.count(), Scale::num, &count)) return Nanoseconds(count);
    } else {
      const std::chrono::duration<long double, std::nano> exact = duration;
      if (exact > Nanoseconds::min() && exact < Nanoseconds::max()) {
        return std::chrono::ceil<Nanoseconds>(exact);
      }
    }
    if (duration.count() > 0) return Nanoseconds::max();
    return duration < duration.zero() ? Nanoseconds::min() : Nanoseconds::zero();
  }

  Nanoseconds value_;
};

}  // namespace fiberio
