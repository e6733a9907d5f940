#include "worker/idler.h"

#include <algorithm>
#include <chrono>

namespace fiberio::detail {

Runnable* Idler::look() {
  if (Runnable* fiber = slot_.next()) return fiber;
  Runnable* stolen = slot_.steal();
  if (stolen != nullptr) driver_.meter.steals += 1;
  return stolen;
}

Runnable* Idler::wait() {
  const bool should_spin =
      is_fed_by_others_ && (sleeps_until_spin_ == 0 || --sleeps_until_spin_ == 0);
  return should_spin ? spin() : sleep();
}

Runnable* Idler::spin() {
  // A little more than it takes to wake a sleeping thread and hear back from it.
  constexpr std::chrono::microseconds kLongestSpin{60};
  constexpr int kLooksPerPoll = 64;
  constexpr int kMostSleepsPerSpin = 128;
  for (const TimePoint end = now() + kLongestSpin; now() < end;) {
    for (int looks = 0; looks < kLooksPerPoll; ++looks) {
      if (slot_.is_recalled()) return nullptr;
      if (Runnable* fiber = look()) {
        sleeps_per_spin_ = 0;
        return fiber;
      }
      relax_cpu();
    }
    driver_.poll();
    if (Runnable* fiber = slot_.next()) {
      is_fed_by_others_ = false;  // A sleep would have caught that just as well.
      return fiber;
    }
  }
  sleeps_until_spin_ = sleeps_per_spin_ = std::clamp(sleeps_per_spin_ * 2, 1, kMostSleepsPerSpin);
  is_fed_by_others_ = false;  // So the next wait is a sleep.
  return nullptr;
}

Runnable* Idler::sleep() {
  delay_point();
  slot_.begin_sleep();
  if (Runnable* fiber = look(); fiber != nullptr || slot_.is_recalled()) {
    slot_.end_sleep();
    return fiber;
  }
  driver_.sleep();
  is_fed_by_others_ = slot_.end_sleep();
  driver_.deliver();
  return look();
}

}  // namespace fiberio::detail
