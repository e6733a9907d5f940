#include "context/signal_stack.h"

#include <sys/mman.h>

#include <csignal>
#include <cstddef>
#include <utility>

#include "context/slab.h"

namespace fiberio::detail {
namespace {

// The program's SA_ONSTACK handlers move here from the thread's stack, so they get as much room.
constexpr std::size_t kSignalStackSize = std::size_t{8} << 20;
constexpr std::size_t kSignalMappingSize = kGuardSize + kSignalStackSize;
constinit thread_local int signal_stack_users = 0;
constinit thread_local std::byte* signal_mapping = nullptr;

}  // namespace

// A failure is ignored: the thread works as before, except that an overflow goes unnamed.
SignalStack::SignalStack() {
  stack_t stack = {};
  if (signal_stack_users++ > 0 || sigaltstack(nullptr, &stack) != 0 ||
      (stack.ss_flags & SS_DISABLE) == 0) {
    return;
  }
  // A stack is written as it grows, so a guard need only be read-only.
  void* mapping = mmap(nullptr, kSignalMappingSize, PROT_READ,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return;
  signal_mapping = static_cast<std::byte*>(mapping);
  stack = {.ss_sp = signal_mapping + kGuardSize, .ss_flags = 0, .ss_size = kSignalStackSize};
  if (mprotect(stack.ss_sp, stack.ss_size, PROT_READ | PROT_WRITE) == 0) {
    sigaltstack(&stack, nullptr);
  }
}

SignalStack::~SignalStack() {
  if (--signal_stack_users > 0 || signal_mapping == nullptr) return;
  stack_t stack = {};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_ONSTACK) != 0) return;  // A handler has called exit.
  stack.ss_flags = SS_DISABLE;
  if (stack.ss_sp == signal_mapping + kGuardSize) sigaltstack(&stack, nullptr);
  munmap(std::exchange(signal_mapping, nullptr), kSignalMappingSize);
}

}  // namespace fiberio::detail
