#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace fiberio::detail {

// Keeps one of the library's handlers installed for a signal while it has users, and remembers the
// action that it replaced. Make it a constinit static, since the handler may run at any time. Its
// owner must serialise install, reinstall and uninstall; the rest is safe in a signal handler.
class SignalHandler {
 public:
  using Function = void (*)(int, siginfo_t*, void*);

  // What becomes of a handler that the program installs while this one is in place.
  enum class LaterHandler : std::uint8_t {
    overwritten,  // Both uninstall and the next install replace it.
    wrapped,      // uninstall leaves it, and the next install makes it the former action.
    kept,         // It stays, and is trusted to call this one. Wrapping it would make a loop.
  };

  constexpr SignalHandler() = default;
  constexpr explicit SignalHandler(LaterHandler later) : later_(later) {}

  // Adds a user, and returns whether it is the first. The function runs on the alternate signal
  // stack, since a fiber's may have no room. It gets `flags`, and those of `inherited_flags` that
  // the former action has.
  bool install(int signal, Function function, int flags, int inherited_flags = 0);
  // Puts the handler in place again, without adding a user.
  void reinstall() const { sigaction(signal_, &action_, nullptr); }
  // Removes a user, and returns whether it was the last, which brings the former action back.
  bool uninstall();

  // The kernel orders install's write of this before the handler, but the language knows nothing of
  // that. So install then stores the signal's number, with release, and this loads it with acquire.
  struct sigaction& former() {
    static_cast<void>(signal_.load(std::memory_order_acquire));
    return former_;
  }

  // For the handler. Brings the former action back, which takes the signal once the handler
  // returns.
  void raise_with_former() const;

 private:
  [[nodiscard]] bool is_this(const struct sigaction& action) const {
    return action.sa_sigaction == action_.sa_sigaction;
  }

  const LaterHandler later_ = LaterHandler::overwritten;
  std::atomic<int> signal_ = 0;
  int users_ = 0;
  bool is_buried_ = false;  // The last uninstall found a later handler, and left it.
  struct sigaction action_ = {};
  struct sigaction former_ = {};
};

// Whether the action calls a function, as opposed to being SIG_DFL or SIG_IGN.
inline bool has_handler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

// Calls the action's function with the arguments that it has asked for.
void call_handler(const struct sigaction& action, int signal, siginfo_t* info, void* context);

}  // namespace fiberio::detail
