#include "runtime/runtime_state.h"

#include <pthread.h>

#include <map>
#include <stdexcept>
#include <system_error>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "base/words.h"
#include "task/hooks_link.h"
#include "task/run.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::seconds kWaitBeforeWarning{5};

}  // namespace

RuntimeState::RuntimeState(Runtime& owner, RuntimeOptions options)
    : Executor(owner, options, fiber_entry()), offload_threads_(options.offload_threads) {
  if (hooks_observer != nullptr) dispatcher().attach(Observer::Tool::hooks, *hooks_observer);
  if (options.use_caller) {
    callers_signal_stack_.emplace();
    caller_ = &ThreadWaiter::current();
    caller_->parker.lend_to(worker(0));
    watch_for_exit();
    worker(0).start();
  }
}

void RuntimeState::start_threads() {
  for (int index = caller_ != nullptr ? 1 : 0; index < worker_count(); ++index) {
    try {
      threads_.emplace_back([&worker = worker(index), name = absl::StrCat("fiberio-", index)] {
        pthread_setname_np(pthread_self(), name.c_str());
        const SignalStack for_overflows;
        watch_for_exit();
        worker.start();
        worker.run_until_recalled();
      });
    } catch (const std::system_error& error) {
      throw std::system_error(error.code(), absl::StrCat("starting the thread of worker ", index));
    }
  }
  try {
    if (ticker() != nullptr) monitor_.emplace(*ticker(), workers());
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "starting the monitor's thread");
  }
}

const char* RuntimeState::obstacle_to_shut_down() const {
  if (current_worker() != nullptr) return "a fiber destroys its own runtime";
  if (offloading_for == this) return "an offloaded call destroys its own runtime";
  if (caller_ != nullptr && caller_ != &Waiter::current()) {
    return "a use_caller runtime is destroyed by other than the thread that made it";
  }
  return nullptr;
}

bool RuntimeState::shut_down() {
  if (worker(0).reactor().is_inherited() || is_exiting_from_inside()) return false;
  if (const char* obstacle = obstacle_to_shut_down()) fatal(obstacle);
  begin_shut_down();
  if (registry().drain(Interruptible::no, now() + kWaitBeforeWarning) == Outcome::ok) return true;
  bool any = false;
  registry().for_each([&](FiberState& /*fiber*/) { any = true; });
  if (any) print_warning([this] { return describe_stragglers(); });
  registry().drain(Interruptible::no);
  return true;
}

void RuntimeState::begin_shut_down() {
  registry().cancel_all();
  services_.shut_down();
}

void RuntimeState::reopen() {
  services_.clear();
  registry().reopen();
}

std::string RuntimeState::describe_stragglers() {
  constexpr std::size_t kMostNamed = 16;
  std::map<std::string, int> counts;
  registry().for_each([&](FiberState& fiber) { ++counts[std::string(fiber.name())]; });
  std::string message = absl::StrCat("after ", kWaitBeforeWarning.count(),
                                     " s, shutdown still waits for fibers that it has cancelled:");
  std::size_t named = 0;
  for (const auto& [name, count] : counts) {
    absl::StrAppend(&message, named == 0 ? " " : ", ");
    if (++named > kMostNamed) return message + "and more";
    absl::StrAppend(&message, count, " ", name.empty() ? "unnamed" : in_quotes(name));
  }
  return message;
}

RuntimeState::~RuntimeState() {
  const HooksOff off;  // These threads end at once, and a hooked join would start another.
  if (caller_ != nullptr) caller_->parker.take_back_from(worker(0));
  for (int index = 0; index < worker_count(); ++index) worker(index).recall();
  for (std::thread& thread : threads_) thread.join();
  monitor_.reset();
  dispatcher().wait_for_visitors();
  services_.clear();
}

Worker* RuntimeState::owner_of(int fd) {
  const int index = dispatcher().policy().worker_for(fd);
  if (index == kAnyWorker) return nullptr;
  if (!has_worker(index)) fatal("Policy::worker_for: " + describe_bad_worker(index));
  return &worker(index);
}

Worker& RuntimeState::home_for_callback(int fd) {
  if (worker_count() == 1) return worker(0);
  if (Worker* owner = fd >= 0 ? owner_of(fd) : nullptr) return *owner;
  // Not a borrowed worker, whose thread may be elsewhere.
  const int first = caller_ != nullptr ? 1 : 0;
  if (Worker* here = current_worker(); here != nullptr && here->index() >= first) return *here;
  const unsigned turn = callbacks_dealt_.fetch_add(1, std::memory_order_relaxed);
  return worker(first + static_cast<int>(turn % (worker_count() - first)));
}

Worker& RuntimeState::callers_worker(const char* operation) {
  if (caller_ != &Waiter::current()) {
    fatal(absl::StrCat(operation,
                       " is for the thread that made a use_caller runtime, outside fibers"));
  }
  return worker(0);
}

}  // namespace fiberio::detail
