#include "runtime/runtime_state.h"

#include <pthread.h>

#include <map>
#include <stdexcept>
#include <system_error>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "base/words.h"
#include "wait/thread_waiter.h"

namespace fiberio::detail {
namespace {

constexpr std::chrono::seconds kShutdownPatience{5};

}  // namespace

RuntimeState::RuntimeState(Runtime& owner, RuntimeOptions options)
    : owner_(owner),
      default_stacks_(stacks_.of_size(options.stack_size)),
      dispatcher_(std::move(options.policy)),
      registry_(options.workers),
      offload_threads_(options.offload_threads),
      wants_hooks_(options.hooks) {
  if (hooks_link != nullptr) hooks_link->greet_runtime();
  const bool has_peers = options.workers > 1;
  for (int index = 0; index < options.workers; ++index) {
    const bool borrowed = options.use_caller && index == 0;
    // While a borrowed thread is away nobody could cancel an operation in its ring, and so the
    // other workers could not finish a fiber that had started one.
    const bool ring = options.backend == Backend::io_uring && !(borrowed && has_peers);
    workers_.push_back(std::make_unique<Worker>(
        *this,
        WorkerSetup{
            .has_peers = has_peers, .borrowed = borrowed, .ring = ring, .sqpoll = options.sqpoll}));
  }
  dispatcher_.start();
  if (has_peers && dispatcher_.policy().moves_fibers()) {
    monitor_.emplace();
    for (const auto& each : workers_) each->join_monitor(*monitor_);
  }
  if (options.use_caller) {
    callers_signal_stack_.emplace();
    caller_ = &ThreadWaiter::current();
    caller_->lend_to(worker(0));
    worker(0).start();
  }
}

void RuntimeState::start_threads() {
  for (int index = caller_ != nullptr ? 1 : 0; index < worker_count(); ++index) {
    try {
      threads_.emplace_back([&worker = worker(index), name = absl::StrCat("fiberio-", index)] {
        pthread_setname_np(pthread_self(), name.c_str());
        const SignalStack for_overflows;
        worker.start();
        worker.run_until_recalled();
      });
    } catch (const std::system_error& error) {
      throw std::system_error(error.code(), absl::StrCat("starting the thread of worker ", index));
    }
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
  if (registry_.drain(Interruptible::no, now() + kShutdownPatience) == Outcome::ok) return true;
  bool any = false;
  registry_.for_each([&](FiberState& /*fiber*/) { any = true; });
  if (any) print_warning([this] { return describe_stragglers(); });
  registry_.drain(Interruptible::no);
  return true;
}

void RuntimeState::begin_shut_down() {
  registry_.cancel_all();
  services_.shut_down();
}

void RuntimeState::reopen() {
  services_.clear();
  registry_.reopen();
}

std::string RuntimeState::describe_stragglers() {
  constexpr std::size_t kMostNamed = 16;
  std::map<std::string, int> counts;
  registry_.for_each([&](FiberState& fiber) { ++counts[std::string(fiber.name())]; });
  std::string message = absl::StrCat("after ", kShutdownPatience.count(),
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
  if (caller_ != nullptr) caller_->take_back_from(worker(0));
  for (const auto& each : workers_) each->recall();
  for (std::thread& thread : threads_) thread.join();
  dispatcher_.wait_for_visitors();
  services_.clear();
}

Worker* RuntimeState::owner_of(int fd) {
  const int index = dispatcher_.policy().worker_for(fd);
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

std::string RuntimeState::describe_bad_worker(int index) const {
  return absl::StrCat("worker ", index, " is out of range; this runtime has workers 0 to ",
                      worker_count() - 1);
}

StackPool& RuntimeState::checked_stacks_for(const SpawnOptions& options) {
  if (options.worker && !has_worker(*options.worker)) {
    throw std::invalid_argument(describe_bad_worker(*options.worker));
  }
  if (options.fd < -1) {
    throw std::invalid_argument(absl::StrCat("fd is ", options.fd, ", which is no descriptor"));
  }
  if (options.hooks.value_or(false)) require_hooks("SpawnOptions::hooks");
  return options.stack_size == 0 ? default_stacks_ : stacks_.of_size(options.stack_size);
}

void RuntimeState::ask_for_cached_stacks() {
  for (const auto& each : workers_) each->wake();
  if (caller_ != nullptr && caller_ == ThreadWaiter::current_if_any()) {
    worker(0).stacks().share_if_exhausted();
  }
}

}  // namespace fiberio::detail
