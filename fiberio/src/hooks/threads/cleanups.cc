// How a cancelled fiber is unwound.
//
// In code that is built without exceptions, pthread_cleanup_push calls setjmp and adds the buffer
// to a chain. glibc keeps one chain for each thread, which fibers that interleave would corrupt. So
// the fiber of a run has its own, and the others, which are never unwound so, need none.
//
// As glibc does, a forced unwind runs the destructors up to the frame that has the innermost
// buffer, and jumps there. That frame calls its handler, and then __pthread_unwind_next. Beyond the
// last buffer an ordinary exception takes over, since with_scope and Fiber::join can carry only
// those.

#include <cxxabi.h>

#include <typeinfo>

#include <fiberio/schedulers/detail/fatal.h>

#include "hooks/caller.h"
#include "hooks/real.h"
#include "hooks/threads/cancellation.h"

namespace fiberio::detail::hooks {
namespace {

using CleanupBuffer = __pthread_unwind_buf_t;

// What is kept in the words that a buffer has for libc's use.
void*& outer_of(CleanupBuffer& buffer) { return buffer.__pad[0]; }
void*& stack_pointer_of(CleanupBuffer& buffer) { return buffer.__pad[1]; }

// It is inlined so that the frame is the hook's.
[[gnu::always_inline]] inline void push_cleanup(Real<void(CleanupBuffer*)>& in_libc,
                                                CleanupBuffer* buffer) {
  if (calling_fiber() == nullptr) return in_libc(buffer);
  if (CancellableRun* run = CancellableRun::current()) {
    outer_of(*buffer) = std::exchange(run->cleanups, buffer);
    stack_pointer_of(*buffer) = __builtin_dwarf_cfa();
  }
}

void pop_cleanup(Real<void(CleanupBuffer*)>& in_libc, CleanupBuffer* buffer) {
  if (calling_fiber() == nullptr) return in_libc(buffer);
  if (CancellableRun* run = CancellableRun::current()) {
    run->cleanups = static_cast<CleanupBuffer*>(outer_of(*buffer));
  }
}

// The unwinder calls this as it comes to each frame. It stops early at one that has no unwind
// tables.
_Unwind_Reason_Code jump_at_cleanup(int /*version*/, _Unwind_Action actions,
                                    _Unwind_Exception_Class /*kind*/,
                                    _Unwind_Exception* /*exception*/, _Unwind_Context* frame,
                                    void* innermost) {
  auto& buffer = *static_cast<CleanupBuffer*>(innermost);
  const bool is_deeper =
      _Unwind_GetCFA(frame) < reinterpret_cast<std::uintptr_t>(stack_pointer_of(buffer));
  if (is_deeper && (actions & _UA_END_OF_STACK) == 0) return _URC_NO_REASON;
  CancellableRun::current()->cleanups = static_cast<CleanupBuffer*>(outer_of(buffer));
  siglongjmp(reinterpret_cast<__jmp_buf_tag*>(buffer.__cancel_jmp_buf), 1);
}

}  // namespace

void CancellableRun::unwind() {
  if (cleanups == nullptr) {
    // Programs know a cancellation by this type, which can be neither made nor derived from.
    auto* type = const_cast<std::type_info*>(&typeid(abi::__forced_unwind));
    abi::__cxa_throw(abi::__cxa_allocate_exception(sizeof(abi::__forced_unwind)), type, nullptr);
  }
  unwinding_.exception_cleanup = [](_Unwind_Reason_Code, _Unwind_Exception*) {
    fatal("a cancelled fiber is caught, and not rethrown, inside pthread_cleanup_push");
  };
  _Unwind_ForcedUnwind(&unwinding_, jump_at_cleanup, cleanups);
  fatal("a cancelled fiber's stack cannot be unwound");
}

// NOLINTBEGIN(readability-identifier-naming)
FIBERIO_HOOK(void, __pthread_register_cancel, CleanupBuffer* buffer) {
  push_cleanup(real::__pthread_register_cancel, buffer);
}

FIBERIO_HOOK(void, __pthread_register_cancel_defer, CleanupBuffer* buffer) {
  push_cleanup(real::__pthread_register_cancel_defer, buffer);
}

FIBERIO_HOOK(void, __pthread_unregister_cancel, CleanupBuffer* buffer) {
  pop_cleanup(real::__pthread_unregister_cancel, buffer);
}

FIBERIO_HOOK(void, __pthread_unregister_cancel_restore, CleanupBuffer* buffer) {
  pop_cleanup(real::__pthread_unregister_cancel_restore, buffer);
}

FIBERIO_HOOK(void, __pthread_unwind_next, CleanupBuffer* buffer) {
  if (CancellableRun* run = CancellableRun::current()) run->unwind();
  real::__pthread_unwind_next(buffer);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fiberio::detail::hooks
