// Forks and exits, after which the thread still looks like a worker but must run no other fiber.

#include <sched.h>
#include <sys/mman.h>

#include <new>

#include <absl/cleanup/cleanup.h>

#include <fiberio/schedulers/detail/fatal.h>

#include "hooks/caller.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {
namespace {

// It serves until the constructors have run, in which other libraries may call hooks.
constinit ProcessState unknown_process = {};

void note_own_arena() { this_process->has_arena.store(getpid(), std::memory_order_relaxed); }

void note_fork() {
  note_child();
  if (calling_fiber() != nullptr && this_thread.forked_from == 0) {
    this_thread.forked_from = gettid();
  }
}

// From now on, every call of this fiber passes straight through.
void turn_off_for_good() {
  if (FiberState* fiber = calling_fiber()) fiber->hooks_barred = true;
}

}  // namespace

constinit ProcessState* this_process = &unknown_process;

bool is_forked_child() {
  if (gettid() != this_thread.forked_from) return true;
  if (!this_thread.child_may_remain) this_thread.forked_from = 0;
  return false;
}

bool has_own_arena() { return getpid() == this_process->has_arena.load(std::memory_order_relaxed); }

bool has_runtime_in_this_process() {
  return getpid() == this_process->has_runtime.load(std::memory_order_relaxed);
}

void note_runtime_in_this_process() {
  note_own_arena();
  this_process->has_runtime.store(getpid(), std::memory_order_relaxed);
}

// libc also calls exit where no hook sees it, as in err. But exit always destroys its thread's
// locals before it runs anything else.
void watch_thread_for_exit() { thread_local const absl::Cleanup at_exit = turn_off_for_good; }

void watch_for_forks() {
  void* page = mmap(nullptr, sizeof(ProcessState), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) fatal("there is no memory to start the hooks");
  madvise(page, sizeof(ProcessState), MADV_WIPEONFORK);
  this_process = new (page) ProcessState();
  note_runtime_in_this_process();
  pthread_atfork(note_child, nullptr, [] {
    turn_off_for_good();
    // The reactor's own handler gives the child a fresh arena. vfork and _Fork run no handlers.
    note_own_arena();
  });
}

FIBERIO_HOOK(pid_t, _Fork) {
  note_fork();
  return real::_Fork();
}

// A child that is given no thread storage of its own sees its parent's worker as its own.
FIBERIO_HOOK(int, clone, int (*function)(void*), void* stack, int flags, void* argument,
             pid_t* parent_id, void* storage, pid_t* child_id) {
  note_child();
  if ((flags & CLONE_SETTLS) == 0) {
    note_fork();
    if ((flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM) this_thread.child_may_remain = true;
  }
  return real::clone(function, stack, flags, argument, parent_id, storage, child_id);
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
