#include "task/overflow.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <mutex>
#include <string_view>

#include "task/fiber_state.h"
#include "wait/waiter.h"

namespace fiberio::detail {
namespace {

std::mutex handler_mutex;
int handler_users = 0;
bool handler_installed = false;
struct sigaction former_action;

// The program's SA_ONSTACK handlers move here from the thread's stack, so they get as much room.
constexpr std::size_t kSignalStackSize = std::size_t{8} << 20;
constexpr std::size_t kSignalMappingSize = kGuardSize + kSignalStackSize;
constinit thread_local int signal_stack_users = 0;
constinit thread_local std::byte* signal_mapping = nullptr;

void report_overflow(std::string_view what, std::string_view name, std::size_t stack_size) {
  std::array<char, 24> digits = {};
  const char* digits_end = std::to_chars(digits.begin(), digits.end(), stack_size >> 10).ptr;
  const auto piece = [](std::string_view text) {
    return iovec{.iov_base = const_cast<char*>(text.data()), .iov_len = text.size()};
  };
  const std::string_view quote = name.empty() ? "" : "\"";
  const std::array message = {piece("fiberio: stack overflow in "),
                              piece(what),
                              piece(quote),
                              piece(name),
                              piece(quote),
                              piece(", whose stack is "),
                              piece({digits.data(), digits_end}),
                              piece(" KiB; raise stack_size\n")};
  std::ignore = libc.writev(STDERR_FILENO, message.data(), message.size());
}

void pass_on(int signal, siginfo_t* info, void* context) {
  const struct sigaction former = former_action;
  if (former.sa_handler == SIG_IGN && info->si_code <= 0) return;  // Sent, not a fault.
  if (former.sa_handler == SIG_DFL || former.sa_handler == SIG_IGN) {
    std::signal(signal, SIG_DFL);
    // A fault repeats on return, which leaves its own place and address in the core file.
    if (info->si_code <= 0 || info->si_code == SI_KERNEL) std::raise(signal);
    return;
  }
  if ((former.sa_flags & SA_RESETHAND) != 0) former_action.sa_handler = SIG_DFL;
  pthread_sigmask(SIG_BLOCK, &former.sa_mask, nullptr);
  if ((former.sa_flags & SA_SIGINFO) != 0) {
    former.sa_sigaction(signal, info, context);
  } else {
    former.sa_handler(signal);
  }
}

// `fiber` is the waiter, or null for a plain thread.
bool report_if_overflow(const void* address, const Waiter& waiter, const FiberState* fiber) {
  const std::string_view name = fiber != nullptr ? fiber->name() : "";
  const auto overflowed = [&](Stack stack, std::string_view named, std::string_view unnamed) {
    if (stack.slab == nullptr || !stack.slab->guards(stack, address)) return false;
    report_overflow(name.empty() ? unnamed : named, name, stack.slab->stack_size());
    return true;
  };
  for (const NestedStack* nested = waiter.nested_stack; nested != nullptr; nested = nested->outer) {
    if (overflowed(nested->stack, "a coroutine of fiber ", "a coroutine")) return true;
  }
  return fiber != nullptr && overflowed(fiber->stack, "fiber ", "an unnamed fiber");
}

// Whether the address is in the guard of a stack that this thread is running on.
bool report_if_overflow(const void* address) {
  if (const Worker* worker = Worker::current()) {
    return std::ranges::any_of(worker->occupants(), [&](const Context* context) {
      if (context == nullptr || !context->is_fiber()) return false;
      const auto* fiber = static_cast<const FiberState*>(context);
      return report_if_overflow(address, *fiber, fiber);
    });
  }
  const ThreadWaiter* thread = ThreadWaiter::current_if_any();
  return thread != nullptr && report_if_overflow(address, *thread, nullptr);
}

// The kernel gives no address when it finds no room for another signal's frame, and that fault does
// not repeat. This is where such a frame would end.
const void* end_of_signal_frame([[maybe_unused]] const ucontext_t& interrupted) {
  constexpr std::size_t kRedZone = 128;
  const std::size_t frame = std::max<std::size_t>(getauxval(AT_MINSIGSTKSZ), 4096) + kRedZone;
#if defined(__x86_64__)
  constexpr greg_t kProtectionFault = 13;  // It has no address either.
  if (interrupted.uc_mcontext.gregs[REG_TRAPNO] == kProtectionFault) return nullptr;
  return reinterpret_cast<const void*>(interrupted.uc_mcontext.gregs[REG_RSP] - frame);
#elif defined(__aarch64__)
  return reinterpret_cast<const void*>(interrupted.uc_mcontext.sp - frame);
#else
  return reinterpret_cast<const void*>(frame);  // In no guard.
#endif
}

void on_segv(int signal, siginfo_t* info, void* context) {
  const bool has_address = info->si_code != SI_KERNEL;
  const void* address =
      has_address ? info->si_addr : end_of_signal_frame(*static_cast<ucontext_t*>(context));
  const bool overflowed = info->si_code > 0 && report_if_overflow(address);
  pass_on(signal, info, context);
  if (!overflowed) return;
  std::signal(signal, SIG_DFL);  // No handler can have mended it.
  if (!has_address) std::raise(signal);
}

}  // namespace

OverflowHandler::OverflowHandler() {
  const std::lock_guard guard(handler_mutex);
  if (++handler_users > 1) return;
  struct sigaction action = {};
  sigaction(SIGSEGV, nullptr, &action);
  // A handler that the program put on top may call this one, so it is never wrapped in turn.
  if (handler_installed && action.sa_handler != SIG_DFL) return;
  former_action = action;
  action = {};
  action.sa_sigaction = on_segv;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | (former_action.sa_flags & (SA_NODEFER | SA_RESTART));
  handler_installed = sigaction(SIGSEGV, &action, nullptr) == 0;
}

OverflowHandler::~OverflowHandler() {
  const std::lock_guard guard(handler_mutex);
  if (--handler_users > 0) return;
  struct sigaction action = {};
  sigaction(SIGSEGV, nullptr, &action);
  if (action.sa_sigaction != on_segv) return;
  sigaction(SIGSEGV, &former_action, nullptr);
  handler_installed = false;
}

// Without one, the thread works as before, and only an overflow goes unnamed.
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
