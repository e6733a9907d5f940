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

class ChromeJson {
 public:
  explicit ChromeJson(const Trace& trace) : trace_(trace) {}

  std::string write() && {
    text_ = absl::StrCat(R"({"displayTimeUnit":"ns","otherData":{"dropped_events":)",
                         trace_.dropped, R"(},"traceEvents":[)", "\n",
                         R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"fiberio"}})");
    for (int worker = 0; worker < trace_.workers; ++worker) {
      add("M", worker, {}, R"("name":"thread_name","args":{"name":"worker )", worker, "\"}");
    }
    if (trace_.dropped > 0) {
      add("i", 0, trace_.complete_from, R"("s":"g","name":")", trace_.dropped,
          " events before this were dropped\"");
    }
    std::vector<const Trace::Wake*> wakes(trace_.turns.size());
    for (const Trace::Wake& wake : trace_.wakes) {
      if (wake.turn) wakes[*wake.turn] = &wake;
    }
    for (std::size_t index = 0; index < wakes.size(); ++index) {
      add_turn(trace_.turns[index], wakes[index]);
    }
    return std::move(text_) + "\n]}\n";
  }

 private:
  // Thread 0 is the kernel's idle task to Perfetto, so the tracks count from 1.
  void add(const char* phase, int worker, std::chrono::nanoseconds time, const auto&... fields) {
    absl::StrAppend(&text_, ",\n", R"({"ph":")", phase, R"(","pid":1,"tid":)", worker + 1,
                    R"(,"ts":)", microseconds(time), ",", fields..., "}");
  }

  void add_turn(const Trace::Turn& turn, const Trace::Wake* wake) {
    const std::string woken =
        wake == nullptr ? ""
                        : absl::StrCat(R"(,"woken_by":)", json_string(waker_of(*wake)),
                                       R"(,"queued_us":)", microseconds(turn.start - wake->time));
    add("X", turn.worker, turn.start, R"("dur":)", microseconds(turn.end - turn.start),
        R"(,"name":)", json_string(title_of(turn)), R"(,"args":{"fiber":)", turn.fiber,
        R"(,"after":)", json_string(turn.after), woken, "}");
    if (wake == nullptr || !wake->by) return;
    const std::string arrow = absl::StrCat(R"("cat":"wake","name":"wake","id":)", *wake->turn + 1);
    add("s", trace_.turns[*wake->by].worker, wake->time, arrow);
    add("f", turn.worker, turn.start, arrow, R"(,"bp":"e")");
  }

  [[nodiscard]] std::string waker_of(const Trace::Wake& wake) const {
    if (wake.cause.reason == Wakeup::Reason::io) return absl::StrCat("descriptor ", wake.cause.fd);
    if (wake.cause.reason == Wakeup::Reason::timer) return "a timer";
    if (wake.by) return title_of(trace_.turns[*wake.by]);
    if (wake.cause.waker == kNoWorker) return "another thread";
    return absl::StrCat("worker ", wake.cause.waker);
  }

  const Trace& trace_;
  std::string text_;
};

}  // namespace

std::string Trace::chrome_json() const { return ChromeJson(*this).write(); }

}  // namespace fiberio::debug
