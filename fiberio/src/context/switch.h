#pragma once

// Switches between stacks, always through Boost.Context's jump_fcontext.
//
// jump_fcontext leaves by `jmp`. Entering it by `call` therefore puts the processor's return
// predictor one step out, and every return after the switch mispredicts, which triples its cost.
// On x86-64 it is entered by a push and a jump instead, unless a shadow stack may be watching.

#include "context/continuation.h"
#include "context/sanitizers.h"
#include "context/slab.h"
#include "context/thread_state.h"

#if defined(__x86_64__) && !(defined(__CET__) && (__CET__ & 2) != 0)
#define FIBERIO_PUSH_AND_JUMP
#endif

namespace fiberio::detail {

#ifdef FIBERIO_PUSH_AND_JUMP
fcontext::transfer_t push_and_jump(Continuation to, void* data,
                                   decltype(&fcontext::jump_fcontext) target);
#endif

// jump, for a caller that knows that there is no sanitizer.
[[gnu::always_inline]] inline Arrival bare_jump(Continuation to, void* data) {
  [[maybe_unused]] const FloatModeKeeper keeper;
#ifdef FIBERIO_PUSH_AND_JUMP
  const fcontext::transfer_t transfer = push_and_jump(to, data, fcontext::jump_fcontext);
#else
  const fcontext::transfer_t transfer = fcontext::jump_fcontext(to, data);
#endif
  return {.from = transfer.fctx, .data = transfer.data};
}

// Suspends the caller and resumes `to`. Returns when something resumes the caller.
[[gnu::always_inline]] inline Arrival jump(Continuation to, void* data) {
  if (!has_sanitizer()) return bare_jump(to, data);
  [[maybe_unused]] const FloatModeKeeper keeper;
  return sanitized_jump(to, data);
}

// The bottom frame of a stack. It must not return: fcontext would exit the process.
template <Entry kEntry>
[[noreturn]] void stack_base(fcontext::transfer_t transfer) {
  FIBERIO_END_BACKTRACES();
  const Departure departure = kEntry({.from = transfer.fctx, .data = transfer.data});
#ifdef FIBERIO_PUSH_AND_JUMP
  // With no call left open on this stack, a joiner that ran it finds its returns still predicted.
  asm volatile("push $0; jmp *%0" ::"a"(fcontext::jump_fcontext), "D"(departure.to),
               "S"(departure.data)
               : "memory");
#else
  fcontext::jump_fcontext(departure.to, departure.data);
#endif
  __builtin_unreachable();
}

// A flow that calls kEntry on `stack` when it is first resumed.
template <Entry kEntry>
Continuation make_continuation(Stack stack) {
  if (has_sanitizer()) [[unlikely]] {
    return make_sanitized_continuation(stack, kEntry);
  }
  return fcontext::make_fcontext(stack.top, stack.slab->stack_size(), stack_base<kEntry>);
}

}  // namespace fiberio::detail
