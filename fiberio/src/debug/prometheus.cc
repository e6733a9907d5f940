#include <chrono>

#include <absl/strings/str_cat.h>

#include <fiberio/debug/prometheus.h>

namespace fiberio::debug {
namespace {

std::string metric_value(std::uint64_t count) { return absl::StrCat(count); }

// In seconds, with every digit: a rate is the difference of two large values.
std::string metric_value(std::chrono::nanoseconds time) {
  return absl::StrCat(time.count() / std::nano::den, ".",
                      absl::Dec(time.count() % std::nano::den, absl::kZeroPad9));
}

void add_delays(std::string& text, std::span<const WorkerStats> workers) {
  constexpr const char* kName = "fiberio_ready_delay_seconds";
  absl::StrAppend(&text, "# HELP ", kName, " Time from ready to running, sampled.\n# TYPE ", kName,
                  " histogram\n");
  for (std::size_t index = 0; index < workers.size(); ++index) {
    const DelayHistogram& delays = workers[index].ready_delay;
    const std::string label = absl::StrCat("{worker=\"", index, "\"");
    std::uint64_t count = 0;
    for (std::size_t bucket = 0; bucket < delays.counts.size(); ++bucket) {
      count += delays.counts[bucket];
      const auto& bounds = DelayHistogram::kBounds;
      const std::string bound =
          bucket < bounds.size()
              ? absl::StrCat(std::chrono::duration<double>(bounds[bucket]).count())
              : "+Inf";
      absl::StrAppend(&text, kName, "_bucket", label, ",le=\"", bound, "\"} ", count, "\n");
    }
    absl::StrAppend(&text, kName, "_sum", label, "} ", std::to_string(delays.sum.count()), "\n",
                    kName, "_count", label, "} ", count, "\n");
  }
}

}  // namespace

std::string prometheus_text(std::span<const WorkerStats> workers) {
  std::string text;
  const auto add = [&](const std::string& name, auto WorkerStats::* field, const char* help) {
    absl::StrAppend(&text, "# HELP fiberio_", name, " ", help, "\n# TYPE fiberio_", name,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
    for (std::size_t index = 0; index < workers.size(); ++index) {
      absl::StrAppend(&text, "fiberio_", name, "{worker=\"", index, "\"} ",
                      metric_value(workers[index].*field), "\n");
    }
  };
  add("fibers_live", &WorkerStats::fibers_live, "Fibers spawned and not finished.");
  add("fibers_runnable", &WorkerStats::fibers_runnable, "Fibers waiting for a turn.");
  add("switches_total", &WorkerStats::switches, "Turns that have ended.");
  add("steals_total", &WorkerStats::steals, "Times it took fibers from another worker.");
  add("tickles_total", &WorkerStats::tickles, "Times another thread woke it.");
  add("polls_total", &WorkerStats::polls, "Looks at its descriptors and timers.");
  add("events_total", &WorkerStats::events, "Descriptors found ready, and operations completed.");
  add("timers_total", &WorkerStats::timers, "Alarms that fired.");
  add("busy_seconds_total", &WorkerStats::busy_time, "Time spent running fibers.");
  add("longest_poll_gap_seconds", &WorkerStats::longest_poll_gap,
      "The longest that it has run fibers without a poll.");
  add_delays(text, workers);
  return text;
}

}  // namespace fiberio::debug
