#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "debug/recorder.h"

namespace fiberio::detail {
namespace {

class TraceAssembly {
 public:
  TraceAssembly(TraceMoment start, TraceMoment end) : start_(start), end_(end) {}

  debug::Trace run(std::span<const EventBuffer> buffers) && {
    trace_.workers = static_cast<int>(buffers.size()) - 1;
    for (int index = 0; index <= trace_.workers; ++index) {
      read(buffers[index], index < trace_.workers ? index : kNoWorker);
    }
    // At equal times, a buffer keeps its order.
    std::ranges::sort(entries_, {}, [](const Entry& entry) {
      return std::tuple(entry.time, -static_cast<std::int64_t>(entry.age), entry.worker);
    });
    open_turns_.resize(trace_.workers);
    for (const Entry& entry : entries_) {
      entry.event.kind == TraceEvent::Kind::wake ? add_wake(entry) : add_switch(entry);
    }
    return std::move(trace_);
  }

 private:
  using Nanoseconds = std::chrono::nanoseconds;

  struct Entry {
    TraceEvent event;
    std::string_view name;
    Nanoseconds time;
    std::uint64_t age;  // How many came after it in its buffer.
    int worker;
  };

  [[nodiscard]] Nanoseconds time_of(std::uint64_t ticks) const {
    const auto since_start = [this](std::uint64_t when) {
      return static_cast<double>(static_cast<std::int64_t>(when - start_.ticks));
    };
    const double share = since_start(ticks) / std::max(since_start(end_.ticks), 1.0);
    return std::chrono::duration_cast<Nanoseconds>((end_.time - start_.time) *
                                                   std::clamp(share, 0.0, 1.0));
  }

  void read(const EventBuffer& buffer, int worker) {
    std::uint64_t kept = 0;
    Nanoseconds time = Nanoseconds::max();
    buffer.for_each_from_newest([&](const TraceEvent& event, std::string_view name) {
      time = std::min(time, time_of(event.ticks));  // Processors' ticks may differ a little.
      entries_.push_back(
          {.event = event, .name = name, .time = time, .age = kept++, .worker = worker});
    });
    if (kept == buffer.pushed()) return;
    trace_.dropped += buffer.pushed() - kept;
    trace_.complete_from = std::max(trace_.complete_from, time);
  }

  void add_wake(const Entry& entry) {
    // The turn that it led to may be among those dropped.
    if (entry.time < trace_.complete_from) {
      ++trace_.dropped;
      return;
    }
    last_wakes_[entry.event.fiber] = trace_.wakes.size();
    trace_.wakes.push_back(
        {.time = entry.time,
         .cause = {.reason = static_cast<Wakeup::Reason>(entry.event.reason),
                   .waker = static_cast<std::int16_t>(entry.worker),
                   .fd = entry.event.fd},
         .by = entry.worker != kNoWorker ? open_turns_[entry.worker] : std::nullopt,
         .turn = std::nullopt});
  }

  void add_switch(const Entry& entry) {
    std::optional<std::size_t>& open = open_turns_[entry.worker];
    if (open) trace_.turns[*open].end = entry.time;
    open.reset();
    if (entry.event.kind == TraceEvent::Kind::idle) return;

    open = trace_.turns.size();
    const std::string_view after = entry.event.after;
    trace_.turns.push_back({.fiber = entry.event.fiber,
                            .name = std::string(entry.name),
                            .worker = entry.worker,
                            .start = entry.time,
                            .end = end_.time - start_.time,
                            .after = after});
    // A fiber that is woken before it has left its worker carries on in the same turn.
    const auto wake = last_wakes_.extract(entry.event.fiber);
    if (wake && after != "yield") trace_.wakes[wake.mapped()].turn = open;
  }

  const TraceMoment start_;
  const TraceMoment end_;
  debug::Trace trace_;
  std::vector<Entry> entries_;
  std::vector<std::optional<std::size_t>> open_turns_;         // By worker.
  std::unordered_map<std::uint32_t, std::size_t> last_wakes_;  // By fiber, until its turn.
};

}  // namespace

debug::Trace assemble_trace(std::span<const EventBuffer> buffers, TraceMoment start,
                            TraceMoment end) {
  return TraceAssembly(start, end).run(buffers);
}

}  // namespace fiberio::detail
