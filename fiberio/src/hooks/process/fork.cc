// Forks and exits, after which the thread still looks like a worker but must run no other fiber.

#include <absl/cleanup/cleanup.h>

#include "hooks/caller.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

constinit std::atomic<pid_t> process_with_arena = 0;
constinit std::atomic<pid_t> process_with_runtime = 0;

void note_own_arena() { process_with_arena.store(getpid(), std::memory_order_relaxed); }

void note_fork() {
  note_child();
  if (calling_fiber() != nullptr && this_thread.forked_from == 0) {
    this_thread.forked_from = getpid();
  }
}

// From now on, every call of this fiber passes straight through.
void turn_off_for_good() {
  if (FiberState* fiber = calling_fiber()) fiber->hooks_barred = true;
}

}  // namespace

bool is_forked_child() {
  if (getpid() != this_thread.forked_from) return true;
  this_thread.forked_from = 0;
  return false;
}

bool has_own_arena() { return getpid() == process_with_arena.load(std::memory_order_relaxed); }

bool has_runtime_in_this_process() {
  return getpid() == process_with_runtime.load(std::memory_order_relaxed);
}

void note_runtime_in_this_process() {
  note_own_arena();
  process_with_runtime.store(getpid(), std::memory_order_relaxed);
}

// libc also calls exit where no hook sees it, as in err. But exit always destroys its thread's
// locals before it runs anything else.
void watch_thread_for_exit() { thread_local const absl::Cleanup at_exit = turn_off_for_good; }

void watch_for_forks() {
  note_runtime_in_this_process();
  // The prepare handlers that follow note_fork may make a hooked call, and so undo it.
  pthread_atfork(note_fork, nullptr, [] {
    turn_off_for_good();
    // The reactor's own handler gives the child a fresh arena. vfork and _Fork run no handlers.
    note_own_arena();
  });
}

FIBERIO_HOOK(pid_t, _Fork) {
  note_fork();
  return real::_Fork();
}

// vfork returns twice on one stack, so a frame of ours would be gone by the second time.
#if defined(__x86_64__)
FIBERIO_REAL(vfork, pid_t())
extern "C" [[gnu::visibility("hidden"), gnu::used]] void* fiberio_before_vfork() {
  note_fork();
  return reinterpret_cast<void*>(real::vfork.get());
}
asm(R"(
  .pushsection .text
  .globl vfork
  .type vfork, @function
vfork:
  .cfi_startproc
  endbr64
  push %rax
  .cfi_adjust_cfa_offset 8
  call fiberio_before_vfork
  pop %rcx
  .cfi_adjust_cfa_offset -8
  jmp *%rax
  .cfi_endproc
  .size vfork, . - vfork
  .popsection
)");
#else
FIBERIO_EXPORT(pid_t, vfork) { return fork(); }
#endif

FIBERIO_HOOK(void, quick_exit, int status) {
  turn_off_for_good();
  real::quick_exit(status);
}

}  // namespace fiberio::detail::hooks
