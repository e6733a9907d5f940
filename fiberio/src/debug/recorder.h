#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include <fiberio/debug/trace.h>
#include <fiberio/schedulers/detail/observer.h>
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

// Pairs the events up into turns, and links each wakeup to the turns on either side of it. There is
// a buffer for each worker, and last the one for other threads.
debug::Trace assemble_trace(std::span<const EventBuffer> buffers, TraceMoment start,
                            TraceMoment end);

// Writes a runtime's switches and wakeups into a buffer for each worker, and one for other threads.
// A buffer's lock is contended only when stop takes the buffer away, so stop needs nothing of a
// worker.
class Recorder : public Observer {
 public:
  explicit Recorder(RuntimeState& runtime);

  // Throws as Tracer's constructor does.
  void start(std::size_t buffer_size);
  debug::Trace stop();
  // Stops recording, and returns the events as they are.
  std::vector<EventBuffer> take_buffers();
  [[nodiscard]] bool is_recording() const { return is_recording_; }

 protected:
  ~Recorder() = default;

 private:
  struct alignas(64) Track {
    SpinLock lock;
    EventBuffer buffer;
  };

  void on_switch(int worker, Runnable* runnable) override;
  void on_wakeup(Runnable& runnable, Wakeup wakeup) override;

  void begin_turn(int worker, FiberState& fiber, const char* after);
  static void record(Track& track, TraceEvent event, std::string_view name = {});
  std::uint32_t number_of(FiberState& fiber);
  void swap_buffers(std::vector<EventBuffer>& buffers, bool records);

  RuntimeState& runtime_;
  std::vector<Track> tracks_;
  std::atomic<bool> is_recording_ = false;
  TraceMoment start_ = {};
  alignas(64) std::atomic<std::uint32_t> fibers_numbered_ = 0;
};

}  // namespace fiberio::detail
