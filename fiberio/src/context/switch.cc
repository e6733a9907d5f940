#include "context/switch.h"

#include "context/thread_state.h"

namespace fiberio::detail {

#if defined(__x86_64__)
namespace {

// The unwind table says where the return address is at each step, for profilers and dumps.
[[gnu::naked]] void push_and_jump() {
  // clang-format off
  asm(FIBERIO_CFI(".cfi_def_cfa_offset 0") FIBERIO_CFI(".cfi_register rip, rax")
      "push %rax\n" FIBERIO_CFI(".cfi_def_cfa_offset 8") FIBERIO_CFI(".cfi_offset rip, -8")
      "jmp *%rdx\n");
  // clang-format on
}

}  // namespace

constinit const JumpTable kJumpTable = {push_and_jump, fcontext::jump_fcontext};
#endif

Arrival call_jump(Departure departure) {
  if (departure.to == nullptr) return {};
  [[maybe_unused]] const FloatModeKeeper keeper;
  const fcontext::transfer_t transfer = fcontext::jump_fcontext(departure.to, departure.data);
  return {.from = transfer.fctx, .data = transfer.data};
}

}  // namespace fiberio::detail
