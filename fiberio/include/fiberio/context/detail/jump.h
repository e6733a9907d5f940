#pragma once

// The switch between stacks. It always goes through Boost.Context's jump_fcontext, and it is in a
// header so that it can be inlined into the function that yields or waits.
//
// A processor predicts each return from its record of the calls before it, which after a switch
// describes the wrong stack. A switch at the bottom of a library call therefore pays for a
// mispredicted return, which costs more than the switch itself. So the library's part is cut in
// two, and both halves return normally:
//
//   end_something(jump(begin_something()));
//
// jump_fcontext leaves by `jmp`, so on x86-64 it is also entered by one. A `call` would leave the
// record one step out for every later return.

namespace boost::context::detail {
struct transfer_t;  // NOLINT(readability-identifier-naming)
}

namespace fiberio::detail {

// A suspended flow of control. It can be resumed once.
using Continuation = void*;

// Where a switch goes, and what it takes along. If `to` is null there is no switch to make.
struct Departure {
  Continuation to = nullptr;
  void* data = nullptr;
};

// What a switch hands to the side that it resumes. If `from` is null there was no switch.
struct Arrival {
  Continuation from;
  void* data;
};

// For jump, on x86-64.
struct JumpTable {
  void (*push_and_jump)();  // Pushes rax as a return address, and jumps to rdx.
  boost::context::detail::transfer_t (*jump_fcontext)(void* to, void* data);
};
extern const JumpTable kJumpTable;

// These suspend the caller, and return when something resumes it. Sanitizers are not told, so under
// one the first half makes the switch itself.
Arrival call_jump(Departure departure);

#if defined(__x86_64__) && !defined(__APX_F__)  // APX has registers that the list below lacks.
// Keep it between two calls, as above. The compiler then has nothing below the stack pointer, nor
// in the registers that only a function's own target attribute would bring in.
[[gnu::always_inline]] inline Arrival jump(Departure departure) {
  Continuation from = nullptr;
  void* data = reinterpret_cast<void*>(kJumpTable.jump_fcontext);
  void (*stub)() = kJumpTable.push_and_jump;
  asm volatile(
      "test %[to], %[to]\n"
      "jz 1f\n"
      "{lea 1f(%%rip), %%rax|lea rax, [rip + 1f]}\n"
      "{jmp *%%rcx|jmp rcx}\n"
      "1:"
      : "+a"(from), "+d"(data), "+c"(stub), [to] "+D"(departure.to), "+S"(departure.data)
      :
      : "memory", "cc", "r8", "r9", "r10", "r11", "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)",
        "st(6)", "st(7)", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
        "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#ifdef __AVX512F__
        ,
        "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25",
        "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5",
        "k6", "k7"
#endif
  );
  return {.from = from, .data = data};
}
#else
inline Arrival jump(Departure departure) { return call_jump(departure); }
#endif

}  // namespace fiberio::detail
