#include "task/overflow.h"

#include <sys/auxv.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <mutex>
#include <string_view>

#include "base/signal_handler.h"
#include "task/fiber_state.h"

namespace fiberio::detail {
namespace {

std::mutex segv_mutex;  // Serialises installing and uninstalling.
constinit SignalHandler segv_handler(SignalHandler::LaterHandler::kept);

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

// Does what the kernel would have done with the signal under its former action.
void pass_on(int signal, siginfo_t* info, void* context) {
  const struct sigaction former = segv_handler.former();
  if (former.sa_handler == SIG_IGN && info->si_code <= 0) return;  // It was sent, and is no fault.
  if (!has_handler(former)) {
    std::signal(signal, SIG_DFL);
    // A fault repeats on return, which leaves its own place and address in the core file.
    if (info->si_code <= 0 || info->si_code == SI_KERNEL) std::raise(signal);
    return;
  }
  if ((former.sa_flags & SA_RESETHAND) != 0) segv_handler.former().sa_handler = SIG_DFL;
  pthread_sigmask(SIG_BLOCK, &former.sa_mask, nullptr);
  call_handler(former, signal, info, context);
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
  const std::lock_guard guard(segv_mutex);
  segv_handler.install(SIGSEGV, on_segv, 0, SA_NODEFER | SA_RESTART);
}

OverflowHandler::~OverflowHandler() {
  const std::lock_guard guard(segv_mutex);
  segv_handler.uninstall();
}

}  // namespace fiberio::detail
