#pragma once

// How a stack is started, and how it is left under a sanitizer. jump.h has the usual switch.

#include "context/continuation.h"
#include "context/sanitizers.h"
#include "context/slab.h"

namespace fiberio::detail {

// As jump, and it also tells any sanitizer.
inline Arrival announced_jump(Departure departure) {
  return has_sanitizer() ? sanitized_jump(departure) : jump(departure);
}

// The bottom frame of a stack. It must not return: fcontext would exit the process.
template <Entry kEntry>
[[noreturn]] void stack_base(fcontext::transfer_t transfer) {
  FIBERIO_END_BACKTRACES();
  // With no call left open on this stack, a joiner that ran it finds its returns still predicted.
  jump(kEntry({.from = transfer.fctx, .data = transfer.data}));
  __builtin_unreachable();
}

// An Entry, with the bottom frame that calls it.
class EntryPoint {
 public:
  template <Entry kEntry>
  static constexpr EntryPoint of() {
    return {kEntry, stack_base<kEntry>};
  }

  // A flow that calls the entry on `stack` when it is first resumed.
  [[nodiscard]] Continuation on(Stack stack) const {
    if (has_sanitizer()) [[unlikely]] {
      return make_sanitized_continuation(stack, entry_);
    }
    return fcontext::make_fcontext(stack.top, stack.slab->stack_size(), base_);
  }

 private:
  using Base = void (*)(fcontext::transfer_t);

  constexpr EntryPoint(Entry entry, Base base) : entry_(entry), base_(base) {}

  Entry entry_;
  Base base_;
};

}  // namespace fiberio::detail
