#pragma once

#include <atomic>

#include <fiberio/schedulers/detail/relaxed.h>

namespace fiberio::detail {

// A lock that belongs to a thread, such as a pthread mutex. The addresses are only for reports.
struct ThreadLock {
  const char* kind = nullptr;  // A literal, or null if there is no lock or it is not known.
  const void* address = nullptr;
  const void* taken_at = nullptr;  // The code that took it.
};

// The libc call that a worker's fiber is in, if the hooks have let it through to block the thread.
// The hooks write it on that thread, and the watchdog reads it. The call's name is stored last, and
// releases the lock's description. A reader can still get parts of two calls, if the first ends
// just then, and nothing worse comes of that than a muddled report.
class BlockedCall {
 public:
  void begin(const char* name, ThreadLock held) {
    kind_ = held.kind;
    address_ = held.address;
    taken_at_ = held.taken_at;
    name_.store(name, std::memory_order_release);
  }
  void end() { name_.store(nullptr, std::memory_order_relaxed); }

  // Returns a literal, or null if there is no such call. Ask this before `lock`.
  [[nodiscard]] const char* name() const { return name_.load(std::memory_order_acquire); }
  [[nodiscard]] ThreadLock lock() const { return {kind_, address_, taken_at_}; }

 private:
  std::atomic<const char*> name_ = nullptr;
  Relaxed<const char*> kind_;
  Relaxed<const void*> address_;
  Relaxed<const void*> taken_at_;
};

}  // namespace fiberio::detail
