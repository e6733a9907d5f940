#pragma once

#include <cstddef>
#include <memory>

#include <absl/status/statusor.h>

#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>

namespace fiberio {

// A count of permits, handed to waiters in arrival order.
class Semaphore {
 public:
  // One permit, released on destruction. It can be moved to another fiber.
  class [[nodiscard]] Permit {
   public:
    Permit() = default;
    explicit operator bool() const { return semaphore_ != nullptr; }
    void release() { semaphore_.reset(); }

   private:
    friend class Semaphore;
    struct Release {
      void operator()(Semaphore* semaphore) const { semaphore->release(); }
    };
    explicit Permit(Semaphore* semaphore) : semaphore_(semaphore) {}

    std::unique_ptr<Semaphore, Release> semaphore_;
  };

  // Throws std::invalid_argument for a negative count.
  explicit Semaphore(std::ptrdiff_t permits);
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;
  ~Semaphore();

  // Waits for a permit. Fails only by interruption, and has then taken none.
  absl::Status acquire();
  // Never waits for a permit. A loop of tries yields, as on a Mutex.
  [[nodiscard]] bool try_acquire();

  // The same, with the permit held by an object. The second gives an empty one if none is free.
  absl::StatusOr<Permit> acquire_permit();
  Permit try_acquire_permit() { return Permit(try_acquire() ? this : nullptr); }

  // A negative count stops the process.
  void release(std::ptrdiff_t permits = 1);

 private:
  bool take_permit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  detail::SpinLock lock_;
  std::ptrdiff_t permits_ ABSL_GUARDED_BY(lock_);
  detail::WaitList waiters_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio
