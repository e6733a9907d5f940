#include "hooks/threads/cancellation.h"

#include <execinfo.h>

#include <memory>
#include <new>
#include <optional>

#include <absl/cleanup/cleanup.h>

#include "base/status.h"
#include "hooks/caller.h"
#include "hooks/real.h"
#include "wait/cancel_group.h"

namespace fiberio::detail::hooks {

FIBERIO_REAL(pthread_cancel, int(pthread_t))
FIBERIO_REAL(pthread_setcancelstate, int(int, int*))
FIBERIO_REAL(pthread_testcancel, void())

namespace {

// Lists the calling thread as one that glibc must not cancel, for as long as this object lasts.
struct ListedThread {
  explicit ListedThread(CancellableRun* its_run) : run(its_run) {
    const SpinGuard guard(lock);
    next = std::exchange(first, this);
  }
  ListedThread(const ListedThread&) = delete;
  ListedThread& operator=(const ListedThread&) = delete;
  ~ListedThread() {
    const SpinGuard guard(lock);
    ListedThread** link = &first;
    while (*link != nullptr && *link != this) link = &(*link)->next;
    if (*link == this) *link = next;
  }

  // A forked child has none of its parent's runtimes.
  [[gnu::constructor(101)]] static void clear_after_forks() {
    pthread_atfork(nullptr, nullptr, []() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      std::construct_at(&lock);
      first = nullptr;
    });
  }

  static inline constinit SpinLock lock;
  static inline constinit ListedThread* first ABSL_GUARDED_BY(lock) = nullptr;

  const pthread_t thread = pthread_self();
  CancellableRun* const run;  // Null for a worker's thread.
  ListedThread* next = nullptr;
};

// Leads from a fiber to its run, so that other fibers need no room for that. It has the key that a
// slot starts with, which is no FiberLocal's.
struct RunSlot final : LocalSlot {
  static constexpr Key kKey = 0;

  explicit RunSlot(CancellableRun& its_run) : run(its_run) {}
  void destroy_value() override {}

  CancellableRun& run;
};

}  // namespace

// A chain that counts as shortened is always walked, so a request has only the time to set.
CancellableRun::CancellableRun() {
  for (Deadline* deadline : {&alone_, &chained_}) {
    deadline->nest_in(nullptr);
    deadline->is_shortened = true;
  }
}

CancellableRun* CancellableRun::current() {
  const FiberState* fiber = calling_fiber();
  if (fiber == nullptr || fiber->locals == nullptr) return nullptr;
  if (this_thread.forked_from != 0 && is_forked_child()) return nullptr;
  auto* slot = static_cast<RunSlot*>(LocalSlot::find(RunSlot::kKey));
  return slot != nullptr ? &slot->run : nullptr;
}

// Without memory for the slot, a request only waits for the fiber's end.
void CancellableRun::adopt(FiberState& fiber) {
  fiber.locals = new (std::nothrow) RunSlot(*this);
  const SpinGuard guard(ListedThread::lock);
  fiber_ = &fiber;
}

void CancellableRun::perform(absl::FunctionRef<FiberState&()> create,
                             absl::FunctionRef<void()> join) {
  CancellableRun run;
  int cancel_type = PTHREAD_CANCEL_DEFERRED;
  {
    std::optional<ListedThread> listed(std::in_place, &run);
    real::pthread_testcancel();  // This is for a request from before the thread was listed.
    real::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &run.cancel_state);
    const absl::Cleanup hand_over = [&] {
      listed.reset();
      pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED,
                            &cancel_type);  // Or it would unwind from here.
      if (run.is_requested_) real::pthread_cancel(pthread_self());
      real::pthread_setcancelstate(run.cancel_state, nullptr);
    };
    run.adopt(create());
    try {
      join();
    } catch (...) {
      if (!run.has_acted_) throw;
    }
  }
  if (run.has_acted_) pthread_exit(PTHREAD_CANCELED);
  // Left pending, the request would unwind whichever of the library's waits came next.
  real::pthread_testcancel();
  pthread_setcanceltype(cancel_type, nullptr);
}

void CancellableRun::request(ListenerQueue& told) {
  is_requested_ = true;
  alone_.time = TimePoint();
  chained_.time = TimePoint();
  if (fiber_ != nullptr) CancelGroup::nudge(*fiber_, told);
}

void CancellableRun::test() {
  if (!is_requested_ || !may_act()) return;
  if (this_thread.in_signal_handler || fiber_->hooks_barred || !has_runtime_in_this_process())
    return;
  has_acted_ = true;
  unwind();
}

bool CancellableRun::begin_point() {
  // The library's own calls are made with the hooks off.
  if (is_in_point_ || !may_act() || this_thread.in_signal_handler || !fiber_->wants_hooks()) {
    return false;
  }
  test();
  is_in_point_ = true;
  had_seen_interruption_ = fiber_->exchange_saw_interruption(false);
  scope_ = fiber_->cancel_state();
  chained_.outer = std::exchange(scope_.deadline, &chained_);
  enclosing_ = std::exchange(fiber_->innermost_scope, &scope_);
  return true;
}

void CancellableRun::end_point() {
  fiber_->innermost_scope = enclosing_;
  is_in_point_ = false;
  if (!fiber_->exchange_saw_interruption(had_seen_interruption_)) return;
  fiber_->exchange_saw_interruption(true);
  test();
}

CancellableRun* begin_cancellation_point() {
  CancellableRun* run = CancellableRun::current();
  return run != nullptr && run->begin_point() ? run : nullptr;
}

void end_cancellation_point(CancellableRun& run) { run.end_point(); }

void note_worker_thread() { thread_local const ListedThread listed(nullptr); }

// A request that goes to glibc does so under the lock, so that a thread which is about to be listed
// finds it there.
FIBERIO_EXPORT(int, pthread_cancel, pthread_t thread) {
  // To run's fiber, the thread that it is on stands for the one that called run.
  CancellableRun* own = pthread_equal(thread, pthread_self()) ? CancellableRun::current() : nullptr;
  // glibc loads its unwinder at first use, under the loader's lock, which must not come inside
  // ours.
  void* frame = nullptr;
  backtrace(&frame, 1);
  ListenerQueue told;
  SpinGuard guard(ListedThread::lock);
  const ListedThread* listed = ListedThread::first;
  while (listed != nullptr && pthread_equal(listed->thread, thread) == 0) listed = listed->next;
  if (listed == nullptr) return real::pthread_cancel(thread);
  if (CancellableRun* run = own != nullptr ? own : listed->run) {
    run->request(told);
    return 0;
  }
  guard.unlock();
  print_warning("pthread_cancel is refused for a worker's thread; use Fiber::cancel");
  return EPERM;
}

FIBERIO_EXPORT(void, pthread_testcancel) {
  CancellableRun* run = CancellableRun::current();
  run != nullptr ? run->test() : real::pthread_testcancel();
}

FIBERIO_EXPORT(int, pthread_setcancelstate, int state, int* former) {
  CancellableRun* run = CancellableRun::current();
  if (run == nullptr) return real::pthread_setcancelstate(state, former);
  if (state != PTHREAD_CANCEL_ENABLE && state != PTHREAD_CANCEL_DISABLE) return EINVAL;
  if (former != nullptr) *former = run->cancel_state;
  run->cancel_state = state;
  return 0;
}

}  // namespace fiberio::detail::hooks
