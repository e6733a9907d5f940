#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <fiberio/debug/trace.h>

#include "base/words.h"

namespace fiberio::debug {
namespace {

std::string json_string(std::string_view text) {
  return absl::StrCat(
      "\"", absl::StrReplaceAll(detail::printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

std::string microseconds(std::chrono::nanoseconds time) {
  return absl::StrCat(time.count() / 1000, ".", absl::Dec(time.count() % 1000, absl::kZeroPad3));
}

std::string title_of(const Trace::Turn& turn) {
  return turn.name.empty() ? absl::StrCat("fiber ", turn.fiber) : turn.name;
}

std::string waker_of(const Trace::Wake& wake, const Trace& trace) {
  if (wake.cause.reason == Wakeup::Reason::io) return absl::StrCat("descriptor ", wake.cause.fd);
  if (wake.cause.reason == Wakeup::Reason::timer) return "a timer";
  if (wake.by) return title_of(trace.turns[*wake.by]);
  if (wake.cause.waker == kNoWorker) return "another thread";
  return absl::StrCat("worker ", wake.cause.waker);
}

// Thread 0 is the kernel's idle task to Perfetto, so the tracks count from 1.
void append(std::string& json, const char* phase, int worker, std::chrono::nanoseconds time,
            const auto&... fields) {
  absl::StrAppend(&json, ",\n", R"({"ph":")", phase, R"(","pid":1,"tid":)", worker + 1, R"(,"ts":)",
                  microseconds(time), ",", fields..., "}");
}

// Adds the turn's slice, and an arrow to it from the turn that woke it, if any did.
void append_turn(std::string& json, const Trace::Turn& turn, const Trace::Wake* wake,
                 const Trace& trace) {
  const std::string woken =
      wake == nullptr ? ""
                      : absl::StrCat(R"(,"woken_by":)", json_string(waker_of(*wake, trace)),
                                     R"(,"queued_us":)", microseconds(turn.start - wake->time));
  append(json, "X", turn.worker, turn.start, R"("dur":)", microseconds(turn.end - turn.start),
         R"(,"name":)", json_string(title_of(turn)), R"(,"args":{"fiber":)", turn.fiber,
         R"(,"after":)", json_string(turn.after), woken, "}");
  if (wake == nullptr || !wake->by) return;
  const std::string arrow = absl::StrCat(R"("cat":"wake","name":"wake","id":)", *wake->turn + 1);
  append(json, "s", trace.turns[*wake->by].worker, wake->time, arrow);
  append(json, "f", turn.worker, turn.start, arrow, R"(,"bp":"e")");
}

}  // namespace

std::string Trace::chrome_json() const {
  std::string json = absl::StrCat(
      R"({"displayTimeUnit":"ns","otherData":{"dropped_events":)", dropped, R"(},"traceEvents":[)",
      "\n", R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"fiberio"}})");
  for (int worker = 0; worker < workers; ++worker) {
    append(json, "M", worker, {}, R"("name":"thread_name","args":{"name":"worker )", worker, "\"}");
  }
  if (dropped > 0) {
    append(json, "i", 0, complete_from, R"("s":"g","name":")", dropped,
           " events before this were dropped\"");
  }
  std::vector<const Wake*> wake_of_turn(turns.size());
  for (const Wake& wake : wakes) {
    if (wake.turn) wake_of_turn[*wake.turn] = &wake;
  }
  for (std::size_t index = 0; index < turns.size(); ++index) {
    append_turn(json, turns[index], wake_of_turn[index], *this);
  }
  return std::move(json) + "\n]}\n";
}

}  // namespace fiberio::debug
