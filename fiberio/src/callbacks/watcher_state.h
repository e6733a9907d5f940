#pragma once

#include <array>
#include <cstdint>

#include <fiberio/io/watcher.h>

#include "callbacks/trigger.h"

namespace fiberio::detail {

class WatcherState final : public Trigger {
 public:
  WatcherState(RuntimeState& runtime, FdRef ref, WatcherOptions options);

  // False if the runtime is shutting down.
  static bool start(const std::shared_ptr<WatcherState>& watcher);

  // For the handle. enable returns the errno or 0.
  [[nodiscard]] bool has_callback(Direction direction) { return side(direction).callable; }
  [[nodiscard]] bool is_enabled(Direction direction);
  int enable(Direction direction);
  void disable(Direction direction);
  void destroy();

  using Trigger::ref;

 private:
  struct Side {
    bool callable = false;
    bool enabled = false;
    std::uint32_t edges_seen = 0;
  };

  // The callbacks that one look at the descriptor calls for.
  struct Sight {
    short events = 0;
    int error = 0;
  };
  struct Due {
    bool read = false;
    bool write = false;
    int error = 0;
  };

  void step(Lock& lock) override;
  void stop(WakeList& chosen) override;

  // These need the lock.
  Sight look();
  Due give_up(int error);  // Disables both directions.
  Due interpret(short events);
  Due interpret_end(short events);
  bool is_at_end_of_file();
  bool is_any_enabled() { return side(Direction::read).enabled || side(Direction::write).enabled; }
  bool is_news(Direction direction);
  void call(Due due, Lock& lock);
  template <class Function, class... Args>
  void call_unlocked(Lock& lock, Function& callback, Args... args);

  Side& side(Direction direction) { return sides_[static_cast<int>(direction)]; }

  WatcherOptions callbacks_;
  const bool edge_triggered_;
  const bool is_file_;
  const ProcessStamp process_;
  std::array<Side, 2> sides_;
  bool counted_ = false;          // In its descriptor's watchers.
  bool is_always_ready_ = false;  // As a regular file is, which epoll refuses.
  bool stopped_ = false;
  bool end_reported_ = false;
  bool failure_reported_ = false;
  off_t former_offset_ = -1;
  std::uint32_t error_edges_ = 0;
  const Waiter* caller_ = nullptr;  // While a callback runs.
  WaitList destroyer_;
};

}  // namespace fiberio::detail
