#include "testing/crash_handlers.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>

#include <absl/strings/str_cat.h>

#include <fiberio/reactor/detail/libc.h>

#include "base/signal_handler.h"
#include "testing/simulator.h"

namespace fiberio::detail {
namespace {

std::mutex handlers_mutex;  // Serialises installing and uninstalling both.
constinit SignalHandler abort_handler;
std::atomic<std::terminate_handler> former_terminate_handler;

void on_abort(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  if (const Simulator* simulator = Simulator::current()) {
    const auto say = [](const absl::AlphaNum& text) {  // It does not allocate.
      libc.write(STDERR_FILENO, text.data(), text.size());
    };
    say("fiberio: aborted in a simulation; replay it with FIBERIO_SEED=");
    say(simulator->seed());
    say("\n");
  }
  abort_handler.raise_with_former();
}

[[noreturn]] void on_terminate() {
  if (const Simulator* simulator = Simulator::current()) simulator->park_if_unwinding();
  former_terminate_handler.load()();
  std::abort();
}

}  // namespace

CrashHandlers::CrashHandlers() {
  const std::lock_guard guard(handlers_mutex);
  if (!abort_handler.install(SIGABRT, on_abort, 0)) return;
  former_terminate_handler = std::get_terminate();
  std::set_terminate(on_terminate);
}

CrashHandlers::~CrashHandlers() {
  const std::lock_guard guard(handlers_mutex);
  if (abort_handler.uninstall()) std::set_terminate(former_terminate_handler);
}

}  // namespace fiberio::detail
