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
class Worker;

// One moment by both clocks. Events are stamped in ticks, which are quicker to read.
struct TraceMoment {
  static TraceMoment now();

  std::uint64_t ticks;
  std::chrono::steady_clock::time_point time;
};

// Writes a runtime's switches and wakeups into a ring for each worker, and one for other threads.
// A ring's lock is contended only when stop takes the ring away, so stop needs nothing of a worker.
class Recorder final : WakeupListener {
 public:
  explicit Recorder(RuntimeState& runtime);

  // Throws as Tracer's constructor does.
  void start(std::size_t ring_size);
  debug::Trace stop();
  void discard();
  [[nodiscard]] bool is_recording() const { return is_recording_; }

  void on_switch(Worker& worker, FiberState* next);

 private:
  struct alignas(64) Track {
    SpinLock lock;
    EventBuffer ring;
  };

  void on_wakeup(Runnable& runnable, Wakeup wakeup) override;
  void begin_turn(Worker& worker, FiberState& fiber, const char* after);
  static void record(Track& track, TraceEvent event, std::string_view name = {});
  std::uint32_t number_of(FiberState& fiber);
  std::vector<EventBuffer> take_rings();
  void set_listening(bool on);

  RuntimeState& runtime_;
  std::vector<Track> tracks_;
  std::atomic<bool> is_recording_ = false;
  TraceMoment start_ = {};
  alignas(64) std::atomic<std::uint32_t> fibers_numbered_ = 0;
};

}  // namespace fiberio::detail
