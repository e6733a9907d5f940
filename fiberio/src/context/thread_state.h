#pragma once

// Per-thread state that must seem to belong to each stack.

#include <cxxabi.h>

#include <cfenv>
#include <cstdint>
#include <cstring>

namespace fiberio::detail {

// The exceptions being thrown and handled, laid out as the Itanium C++ ABI's __cxa_eh_globals. A
// stack takes its own along when it suspends, so the thread's are empty at every switch.
class ExceptionState {
 public:
  // The calling thread's. Hidden from the compiler, which assumes that it never changes.
  [[gnu::noinline]] static void* of_this_thread() {
    void* globals = abi::__cxa_get_globals();
    asm volatile("" : "+r"(globals));
    return globals;
  }

  static bool any_in(const void* thread) {
    ExceptionState state;
    std::memcpy(&state.globals_, thread, sizeof(Globals));
    return !state.empty();
  }

  void swap_with(void* thread) {
    const Globals own = globals_;
    std::memcpy(&globals_, thread, sizeof(Globals));
    std::memcpy(thread, &own, sizeof(Globals));
  }

 private:
  struct Globals {
    void* caught;
    unsigned uncaught;
  };

  [[nodiscard]] bool empty() const {
    return (reinterpret_cast<std::uintptr_t>(globals_.caught) | globals_.uncaught) == 0;
  }

  Globals globals_ = {};
};

// The floating-point mode that fibers start in. Without it, each would take after whichever fiber
// happened to run before it.
class FloatMode {
 public:
#ifdef __x86_64__
  // A switch that changes any bit of MXCSR takes several times as long, and nearly all
  // floating-point code sets the sticky "inexact" flag. So every fiber starts with it set.
  FloatMode() : sse_(__builtin_ia32_stmxcsr() | FE_INEXACT) { asm("fnstcw %0" : "=m"(x87_)); }
  void apply() const { asm volatile("ldmxcsr %0; fldcw %1" ::"m"(sse_), "m"(x87_)); }

 private:
  std::uint32_t sse_;
  std::uint16_t x87_ = 0;
#elif defined(__aarch64__)
  void apply() const {
    if (read() != control_) asm volatile("msr fpcr, %0" ::"r"(control_));
  }

 private:
  static std::uint64_t read() {
    std::uint64_t control = 0;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    return control;
  }

  std::uint64_t control_ = read();
#else
  void apply() const { std::fesetround(rounding_); }

 private:
  int rounding_ = std::fegetround();
#endif
};

// Held across a jump. Only on x86-64 does fcontext carry the mode itself.
class FloatModeKeeper {
#ifndef __x86_64__
 public:
  ~FloatModeKeeper() { mode_.apply(); }

 private:
  FloatMode mode_;
#endif
};

}  // namespace fiberio::detail
