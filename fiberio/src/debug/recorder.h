#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include <fiberio/debug/trace.h>
#include <fiberio/schedulers/detail/dispatcher.h>
#include <fiberio/schedulers/detail/spin_lock.h>

#include "debug/event_buffer.h"

namespace fiberio::detail {

class FiberState;
class RuntimeState;

// One moment by both clocks. Events are stamped in ticks, which are quicker to read.
struct TraceMoment {
  static TraceMoment now();

  std::uint64_t ticks;
  std::chrono::steady_clock::time_point time;
};

// Writes a runtime's switches and wakeups into a buffer for each worker, and one for other threads.
// A buffer's lock is contended only when stop takes the buffer away, so stop needs nothing of a
// worker.
class Recorder final {
 public:
  explicit Recorder(RuntimeState& runtime);

  // Throws as Tracer's constructor does.
  void start(std::size_t buffer_size);
  debug::Trace stop();
  void discard();
  [[nodiscard]] bool is_recording() const { return is_recording_; }

  // As in Observer.
  void on_switch(int worker, FiberState* next);
  void on_wakeup(Runnable& runnable, Wakeup wakeup);

 private:
  struct alignas(64) Track {
    SpinLock lock;
    EventBuffer buffer;
  };

  void begin_turn(int worker, FiberState& fiber, const char* after);
  static void record(Track& track, TraceEvent event, std::string_view name = {});
  std::uint32_t number_of(FiberState& fiber);
  std::vector<EventBuffer> take_buffers();
  void set_listening(bool on);

  RuntimeState& runtime_;
  std::vector<Track> tracks_;
  std::atomic<bool> is_recording_ = false;
  TraceMoment start_ = {};
  alignas(64) std::atomic<std::uint32_t> fibers_numbered_ = 0;
};

}  // namespace fiberio::detail
