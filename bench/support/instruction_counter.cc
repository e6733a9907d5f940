#include "support/instruction_counter.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <csignal>

#include "support/posix.h"
#include "support/require.h"

namespace fiberio::bench {
namespace {

constinit std::atomic<std::int64_t> steps = 0;

constinit std::atomic<std::uint64_t> cycles_at_start = 0;

// Stepping is thousands of times slower than running, so code that paces itself by the cycle
// counter would take its rarest paths at every turn. This makes the counter stand still.
void skip_cycle_reading([[maybe_unused]] mcontext_t& machine) {
#ifdef __x86_64__
  constexpr unsigned char kRdtsc[] = {0x0f, 0x31};
  const auto* next = std::bit_cast<const unsigned char*>(machine.gregs[REG_RIP]);
  if (next[0] != kRdtsc[0] || next[1] != kRdtsc[1]) return;
  machine.gregs[REG_RAX] = static_cast<std::uint32_t>(cycles_at_start);
  machine.gregs[REG_RDX] = static_cast<std::uint32_t>(cycles_at_start >> 32U);
  machine.gregs[REG_RIP] += sizeof kRdtsc;
  ++steps;
#endif
}

void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  ++steps;
  skip_cycle_reading(static_cast<ucontext_t*>(context)->uc_mcontext);
}

// While the trap flag is set, each instruction raises SIGTRAP. The kernel clears it for the
// handler, and a switch between fibers leaves it alone.
void toggle_trap_flag() {
#ifdef __x86_64__
  // Steps over the red zone first.
  asm volatile("lea -128(%%rsp), %%rsp; pushfq; xorq $0x100, (%%rsp); popfq; lea 128(%%rsp), %%rsp"
               :
               :
               : "memory", "cc");
#else
  fail("instructions can be counted only on x86-64");
#endif
}

[[gnu::noinline]] std::int64_t count_steps(absl::FunctionRef<void()> work) {
  steps = 0;
  toggle_trap_flag();
  work();
  toggle_trap_flag();
  return steps;
}

}  // namespace

std::int64_t count_instructions(absl::FunctionRef<void()> work) {
  std::array<int, 2> ends = {};
  checked(pipe2(ends.data(), O_NONBLOCK), "pipe2");
  const UniqueFd reader(ends[0]);
  const UniqueFd writer(ends[1]);
  std::int64_t count = 0;
#ifdef __x86_64__
  cycles_at_start = __builtin_ia32_rdtsc();
#endif
  // Unlike fork, this runs no handlers, which would change the runtime under measurement.
  const pid_t copy = checked(_Fork(), "_Fork");
  if (copy == 0) {
    struct sigaction action = {};
    action.sa_sigaction = on_step;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    count = count_steps(work);
    count -= count_steps([] {});
    _exit(write(writer.get(), &count, sizeof count) < 0 ? 1 : 0);
  }
  checked(waitpid(copy, nullptr, 0), "waitpid");
  require(read(reader.get(), &count, sizeof count) == sizeof count, "counting instructions failed");
  return count;
}

}  // namespace fiberio::bench
