#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include <fiberio/schedulers/detail/tsan.h>

namespace fiberio::detail {

// An optional part of a runtime. Each subclass has a `kKind`.
class Service {
 public:
  enum class Kind : std::uint8_t {
    coroutines,
    debug,
    lifeline,
    offload,
    pipes,
    post_relay,
    posts,
    timers,
    triggers,
    count
  };

  Service() = default;
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  virtual ~Service() = default;

  // The runtime has cancelled its fibers, and is about to wait for them.
  virtual void shut_down() {}
};

// The services of one runtime. Thread-safe. A slot is published with release once its service is
// whole, so that finding one takes no lock.
class Services {
 public:
  template <class T, class Owner>
  T& get(Owner& owner) {
    std::atomic<Service*>& slot = slots_[static_cast<std::size_t>(T::kKind)];
    if (slot.load(std::memory_order_acquire) == nullptr) [[unlikely]] {
      const std::lock_guard guard(mutex_);
      if (slot.load(std::memory_order_relaxed) == nullptr) {
        Service* service = new T(owner);
        if (shut_down_) service->shut_down();
        tsan_release(&slot);
        slot.store(service, std::memory_order_release);
      }
    }
    tsan_acquire(&slot);
    return static_cast<T&>(*slot.load(std::memory_order_relaxed));
  }

  void shut_down() {
    std::array<Service*, kCount> existing = {};
    {
      const std::lock_guard guard(mutex_);
      if (std::exchange(shut_down_, true)) return;
      std::ranges::copy(slots_, existing.begin());
    }
    // Outside the mutex, since this destroys the user's callbacks.
    for (Service* service : existing) {
      if (service != nullptr) service->shut_down();
    }
  }

  void clear() {
    for (std::atomic<Service*>& slot : slots_) delete slot.exchange(nullptr);
    shut_down_ = false;
  }

 private:
  static constexpr auto kCount = static_cast<std::size_t>(Service::Kind::count);

  std::mutex mutex_;
  bool shut_down_ = false;
  std::array<std::atomic<Service*>, kCount> slots_ = {};
};

}  // namespace fiberio::detail
