#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <ranges>
#include <stdexcept>
#include <system_error>
#include <unordered_map>

#include <absl/strings/str_cat.h>

#include <fiberio/debug/dump.h>
#include <fiberio/io/signals.h>
#include <fiberio/runtime/errors.h>

#include "base/words.h"
#include "debug/backtrace.h"
#include "debug/folding.h"
#include "debug/sample.h"
#include "runtime/runtime_state.h"
#include "runtime/wait_description.h"

namespace fiberio {
namespace detail {
namespace {

// While one exists, a suspended fiber stays so for as long as its lock is held. switcher.h has the
// protocol.
class Inspection {
 public:
  explicit Inspection(RuntimeState& runtime) : runtime_(runtime) {
    set_inspected(true);
    const auto membarrier = [](int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; };
    is_in_force_ = (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
                    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) ||
                   membarrier(MEMBARRIER_CMD_GLOBAL);
  }
  Inspection(const Inspection&) = delete;
  Inspection& operator=(const Inspection&) = delete;
  ~Inspection() { set_inspected(false); }

  // False where a sandbox refuses the syscall.
  [[nodiscard]] bool is_in_force() const { return is_in_force_; }

 private:
  void set_inspected(bool on) {
    for (int index = 0; index < runtime_.worker_count(); ++index) {
      runtime_.worker(index).set_slow_path(Worker::inspected, on);
    }
  }

  static inline std::mutex
      mutex;  // Inspections share the workers' flags, so they must not overlap.

  const std::lock_guard<std::mutex> only_inspection_{mutex};
  RuntimeState& runtime_;
  bool is_in_force_ = false;
};

class Dump {
 public:
  explicit Dump(RuntimeState& runtime) : runtime_(runtime) {
    sample_busy_workers();
    const Inspection inspection(runtime);
    can_hold_still_ = inspection.is_in_force();
    runtime.registry().for_each([this](FiberState& fiber) { add(fiber); });
  }

  [[nodiscard]] std::string to_string(debug::DumpOptions options) const {
    std::string text = heading();
    const Groups groups = groups_by_text(options);
    for (const Group* group : in_order(groups)) {
      const auto& [backtrace, members] = *group;
      absl::StrAppend(&text, "\n", counted(members.size(), "fiber"), ":\n");
      for (const std::size_t index : std::views::reverse(members)) append_line(text, index);
      text += backtrace;
    }
    return text;
  }

 private:
  enum class State : std::uint8_t { running, runnable, waiting, not_started };
  static constexpr std::array kStateNames = {"running", "runnable", "waiting", "not started"};

  struct Line {
    State state;
    int worker;
    FiberId id;
    FiberId spawner;
    std::optional<TimePoint> waiting_since;
  };
  // The fibers that have each backtrace, newest first.
  using Groups = std::map<std::string, std::vector<std::size_t>>;
  using Group = Groups::value_type;

  static std::string counted(std::size_t count, const char* noun) {
    return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
  }

  void sample_busy_workers() {
    std::vector<const Worker*> busy;
    for (int index = 0; index < runtime_.worker_count(); ++index) {
      const Worker& worker = runtime_.worker(index);
      if (&worker == Worker::current()) {
        samples_.push_back({.worker = &worker,
                            .switches = worker.switches(),
                            .fiber = FiberState::current(),
                            .backtrace = Backtrace::here()});
      } else if (worker.meter().is_busy() && worker.thread() != 0) {
        busy.push_back(&worker);
      }
    }
    std::ranges::copy(sample(busy), std::back_inserter(samples_));
  }

  void add(FiberState& fiber) {
    const SpinGuard hold_still(fiber.lock());
    Continuation continuation = fiber.continuation();
    State state = fiber.started() ? State::running : State::not_started;
    if (continuation != nullptr) {
      state = fiber.wait_word().is_waiting() ? State::waiting : State::runnable;
    }

    Backtrace backtrace = {};
    if (continuation != nullptr && can_hold_still_) {
      // There are several ways from a wait to the switch, which would split a group for nothing.
      backtrace = Backtrace::of_suspended(continuation, fiber.parked());
    } else if (state == State::running) {
      const auto found =
          std::ranges::find_if(samples_, [&](const Sample& one) { return one.shows(fiber); });
      if (found != samples_.end()) backtrace = found->backtrace;
    }
    const bool shows_wait = can_hold_still_ && state == State::waiting;
    shows_wait ? waits_.add(fiber) : waits_.add_name_only(fiber);
    index_by_id_[fiber.id] = lines_.size();
    by_frames_[{backtrace.frames().begin(), backtrace.frames().end()}].push_back(lines_.size());
    lines_.push_back(
        {.state = state,
         .worker = fiber.home()->index(),
         .id = fiber.id,
         .spawner = fiber.spawner,
         .waiting_since = shows_wait ? std::optional(fiber.suspended_at) : std::nullopt});
  }

  // Backtraces that differ only in folded frames end up in one group.
  [[nodiscard]] Groups groups_by_text(debug::DumpOptions options) const {
    Symbolizer symbolizer;
    Groups groups;
    for (const auto& [frames, members] : by_frames_) {
      auto& group = groups[options.all_frames ? symbolizer.describe(frames)
                                              : describe_folded(symbolizer, frames)];
      group.insert(group.end(), members.begin(), members.end());
    }
    for (auto& [backtrace, members] : groups) std::ranges::sort(members);
    return groups;
  }

  [[nodiscard]] std::string heading() const {
    std::string text = absl::StrCat("fiberio: ", counted(lines_.size(), "fiber"), " on ",
                                    counted(runtime_.worker_count(), "worker"));
    const char* separator = ": ";
    for (std::size_t state = 0; state < kStateNames.size(); ++state) {
      const auto count = std::ranges::count(lines_, static_cast<State>(state), &Line::state);
      if (count == 0) continue;
      absl::StrAppend(&text, std::exchange(separator, ", "), count, " ", kStateNames[state]);
    }
    if (!can_hold_still_) text += "\nmembarrier(2) is refused, so suspended fibers cannot be read";
    return text + "\n";
  }

  // Groups of running fibers come first. Then small groups come before large ones, since the fiber
  // that is stuck is usually the one that differs from the rest.
  [[nodiscard]] std::vector<const Group*> in_order(const Groups& all) const {
    std::vector<const Group*> groups;
    groups.reserve(all.size());
    for (const Group& group : all) groups.push_back(&group);
    std::ranges::sort(groups, {}, [this](const Group* group) {
      const std::size_t oldest = group->second.back();
      return std::tuple(lines_[oldest].state != State::running, group->second.size(),
                        lines_.size() - oldest);
    });
    return groups;
  }

  void append_line(std::string& text, std::size_t index) const {
    const Line& line = lines_[index];
    const std::string wait = waits_.wait(index, time_);
    absl::StrAppend(&text, "  ", waits_.label(index), " on worker ", line.worker, ", ",
                    kStateNames[static_cast<std::size_t>(line.state)], wait.empty() ? "" : ": ",
                    wait);
    if (line.waiting_since) {
      const TimePoint since = std::min(*line.waiting_since, time_);
      absl::StrAppend(&text, "; has waited ", in_words(time_ - since));
    }
    absl::StrAppend(&text, "; id ", line.id.value());
    if (const auto spawner = index_by_id_.find(line.spawner); spawner != index_by_id_.end()) {
      absl::StrAppend(&text, ", spawned by ", waits_.label(spawner->second));
    } else if (line.spawner != FiberId()) {
      absl::StrAppend(&text, ", spawned by id ", line.spawner.value(), ", which has finished");
    }
    text += "\n";
  }

  RuntimeState& runtime_;
  const TimePoint time_ = now();
  bool can_hold_still_ = false;
  std::vector<Sample> samples_;
  WaitDescriptions waits_{WaitDescriptions::Addresses::shown};
  std::vector<Line> lines_;
  std::map<std::vector<std::uintptr_t>, std::vector<std::size_t>> by_frames_;
  std::unordered_map<FiberId, std::size_t> index_by_id_;
};

Signals catch_for_dumps(int signal) {
  absl::StatusOr<Signals> caught = Signals::catch_these({signal});
  if (caught.ok()) return *std::move(caught);
  if (const int error = errno_of(caught.status())) {
    throw std::system_error(error, std::generic_category(), "DumpOnSignal");
  }
  throw std::invalid_argument(std::string(caught.status().message()));
}

}  // namespace
}  // namespace detail

namespace debug {

std::string dump(Runtime& runtime, DumpOptions options) {
  return detail::Dump(detail::RuntimeState::of(runtime)).to_string(options);
}

struct DumpOnSignal::State {
  explicit State(int signal) : signals(detail::catch_for_dumps(signal)) {}

  Signals signals;
  Runtime own_runtime{{.workers = 1}};
};

DumpOnSignal::DumpOnSignal(Runtime& runtime, int signal, DumpOptions options)
    : state_(std::make_unique<State>(signal)) {
  const auto serve = [&runtime, options, &signals = state_->signals] {
    while (signals.wait().ok()) {
      try {
        std::fputs(dump(runtime, options).c_str(), stderr);
      } catch (const std::bad_alloc&) {
        std::fputs("fiberio: there is no memory left for a dump\n", stderr);
      }
    }
  };
  state_->own_runtime.spawn({.name = "DumpOnSignal"}, serve).detach();
}

DumpOnSignal::~DumpOnSignal() = default;

}  // namespace debug
}  // namespace fiberio
