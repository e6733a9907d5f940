#include "debug/recorder.h"

#include <stdexcept>

#include <absl/strings/str_cat.h>

#include "base/cycles.h"
#include "runtime/runtime_state.h"

namespace fiberio::detail {

TraceMoment TraceMoment::now() {
  return {.ticks = read_cycles(), .time = std::chrono::steady_clock::now()};
}

Recorder::Recorder(RuntimeState& runtime)
    : runtime_(runtime), tracks_(runtime.worker_count() + 1) {}

void Recorder::start(std::size_t buffer_size) {
  if (buffer_size < std::size_t{4} << 10 || buffer_size > std::size_t{4} << 30) {
    throw std::invalid_argument(
        absl::StrCat("bytes_per_worker is ", buffer_size, "; it must be from 4 KiB to 4 GiB"));
  }
  std::vector<EventBuffer> buffers(tracks_.size());
  for (EventBuffer& buffer : buffers) buffer = EventBuffer(buffer_size);
  if (is_recording_.exchange(true)) {
    throw std::invalid_argument("the runtime is already being traced");
  }
  start_ = TraceMoment::now();
  swap_buffers(buffers, true);
  if (Worker* here = runtime_.current_worker()) {
    begin_turn(here->index(), *FiberState::running_on(here), "start tracing");
  }
}

debug::Trace Recorder::stop() {
  const TraceMoment start = start_;
  const std::vector<EventBuffer> buffers = take_buffers();
  return assemble_trace(buffers, start, TraceMoment::now());
}

std::vector<EventBuffer> Recorder::take_buffers() {
  std::vector<EventBuffer> buffers(tracks_.size());
  swap_buffers(buffers, false);
  is_recording_ = false;
  return buffers;
}

// Exchanges the tracks' buffers for these, and tells the workers whether to report to the recorder.
// An event that finds no buffer is dropped.
void Recorder::swap_buffers(std::vector<EventBuffer>& buffers, bool records) {
  for (std::size_t index = 0; index < tracks_.size(); ++index) {
    const SpinGuard guard(tracks_[index].lock);
    std::swap(buffers[index], tracks_[index].buffer);
  }
  for (int index = 0; index < runtime_.worker_count(); ++index) {
    runtime_.worker(index).set_slow_path(Worker::traced, records);
  }
}

inline void Recorder::record(Track& track, TraceEvent event, std::string_view name) {
  const SpinGuard guard(track.lock);
  event.ticks = read_cycles();
  if (track.buffer) track.buffer.push(event, name);
}

inline std::uint32_t Recorder::number_of(FiberState& fiber) {
  while (fiber.observer_tag == 0) [[unlikely]] {
    fiber.observer_tag = fibers_numbered_.fetch_add(1, std::memory_order_relaxed) + 1;
  }
  return fiber.observer_tag;
}

inline void Recorder::begin_turn(int worker, FiberState& fiber, const char* after) {
  record(tracks_[worker],
         {.after = after, .fiber = number_of(fiber), .kind = TraceEvent::Kind::turn}, fiber.name());
}

void Recorder::on_switch(int worker, Runnable* runnable) {
  auto* next = static_cast<FiberState*>(runnable);
  if (next == nullptr) {
    record(tracks_[worker], {.after = nullptr, .kind = TraceEvent::Kind::idle});
  } else if (const ParkOptions* wait = next->parked()) {
    begin_turn(worker, *next, wait->awaited.what);
  } else {
    begin_turn(worker, *next, next->started() ? "yield" : "spawn");
  }
}

void Recorder::on_wakeup(Runnable& runnable, Wakeup wakeup) {
  const bool on_worker = wakeup.waker != kNoWorker;
  // A descriptor's callback waits without a fiber, and the worker's poll spawns one for it.
  if (wakeup.reason == Wakeup::Reason::spawn && runnable.fd() >= 0 && on_worker &&
      FiberState::current() == nullptr) {
    wakeup = {.reason = Wakeup::Reason::io, .waker = wakeup.waker, .fd = runnable.fd()};
  }
  record(on_worker ? tracks_[wakeup.waker] : tracks_.back(),
         {.fd = wakeup.fd,
          .fiber = number_of(static_cast<FiberState&>(runnable)),
          .kind = TraceEvent::Kind::wake,
          .reason = static_cast<std::uint8_t>(wakeup.reason)});
}

}  // namespace fiberio::detail
