#include "wait/thread_role.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include <fiberio/schedulers/detail/fatal.h>

#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

constinit std::atomic<int> runtimes = 0;
// In the child of a process that had a runtime. Written only while the child has one thread.
constinit bool may_have_inherited_waiters = false;

// A signal handler may call exit on a worker that is between fibers.
Waiter& calling_waiter() {
  const Worker* worker = Worker::current();
  return worker != nullptr && worker->running() == nullptr ? ThreadWaiter::current()
                                                           : Waiter::current();
}

// exit destroys its caller's thread_locals before any static. A thread that ends of itself does so
// too, but not from within a fiber or an offloaded call.
struct ExitWatch {
  ~ExitWatch() {
    if (Worker::current() != nullptr || is_in_offloaded_call) calling_waiter().is_exiting = true;
  }
};

}  // namespace

constinit thread_local const RuntimeState* offloading_for = nullptr;
constinit thread_local bool is_in_offloaded_call = false;

bool has_memory_for_a_thread_local() {
  // Too large for malloc's per-thread cache, from which glibc's calloc would not get it back.
  void* volatile trial = std::calloc(4096, 1);
  const bool has_memory = trial != nullptr;
  std::free(trial);
  return has_memory;
}

void watch_for_exit() {
  static constinit thread_local bool is_watching = false;
  if (is_watching || !has_memory_for_a_thread_local()) return;
  [[maybe_unused]] thread_local const ExitWatch watch;
  is_watching = true;
}

bool is_exiting_from_inside() { return calling_waiter().is_exiting; }

void destroyed_with_waiters(const char* primitive) {
  if (is_exiting_from_inside() || may_have_inherited_waiters) return;
  fatal(std::string(primitive) + " is destroyed while it has waiters");
}

ExitPause::ExitPause() : was_exiting_(is_exiting_from_inside()) {
  [[maybe_unused]] static const int kOnce = pthread_atfork(nullptr, nullptr, [] {
    may_have_inherited_waiters = runtimes > 0;
    ThreadWaiter::current().parker.forget_workers();
  });
  ++runtimes;
  if (was_exiting_) calling_waiter().is_exiting = false;
}

ExitPause::~ExitPause() {
  --runtimes;
  if (was_exiting_) calling_waiter().is_exiting = true;
}

}  // namespace fiberio::detail
