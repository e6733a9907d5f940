#pragma once

#include <array>
#include <cstdint>

#include <fiberio/io/watcher.h>

#include "callbacks/trigger.h"

namespace fiberio::detail {

class WatcherState final : public Trigger {
 public:
  WatcherState(RuntimeState& runtime, FdRef ref, WatcherOptions options);

  // Returns false if the runtime is shutting down.
  static bool start(const std::shared_ptr<WatcherState>& watcher);

  // The Watcher calls these.
  [[nodiscard]] bool has_callback(Direction direction) { return side(direction).callable; }
  [[nodiscard]] bool is_enabled(Direction direction);
  IoResult enable(Direction direction);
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
  struct Due {
    bool read = false;
    bool write = false;
    int error = 0;
  };

  void step() ABSL_UNLOCK_FUNCTION(lock()) override;
  void stop(WakeList& chosen) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock()) override;

  // The value is the poll events that are ready.
  IoResult poll_enabled() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  Due give_up(int error) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());  // It disables both directions.
  Due interpret(short events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  Due interpret_end(short events) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  bool is_at_end_of_file() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  bool is_any_enabled() { return side(Direction::read).enabled || side(Direction::write).enabled; }
  bool is_news(Direction direction) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  void call(Due due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());
  template <class Function, class... Args>
  void call_unlocked(Function& callback, Args... args) ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock());

  Side& side(Direction direction) { return sides_[static_cast<int>(direction)]; }

  WatcherOptions callbacks_;
  const bool edge_triggered_;
  const bool is_file_;
  const ProcessStamp process_;
  std::array<Side, 2> sides_;
  // Whether the descriptor counts this among its watchers.
  bool counted_ ABSL_GUARDED_BY(lock()) = false;
  // Whether epoll has refused the descriptor, as it does a regular file.
  bool is_always_ready_ ABSL_GUARDED_BY(lock()) = false;
  bool stopped_ ABSL_GUARDED_BY(lock()) = false;
  bool end_reported_ ABSL_GUARDED_BY(lock()) = false;
  bool failure_reported_ ABSL_GUARDED_BY(lock()) = false;
  off_t former_offset_ ABSL_GUARDED_BY(lock()) = -1;
  std::uint32_t error_edges_ ABSL_GUARDED_BY(lock()) = 0;
  // The fiber that is running a callback, if any.
  const Waiter* caller_ ABSL_GUARDED_BY(lock()) = nullptr;
  WaitList destroyer_;
};

}  // namespace fiberio::detail
