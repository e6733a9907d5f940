#pragma once

#include <initializer_list>
#include <memory>

#include <absl/status/statusor.h>

namespace fiberio {

namespace detail {
struct SignalReceiver;
}

// Catches signals for as long as it exists, whichever thread they are delivered to, and then gives
// them back their former disposition. Several may catch the same signal, and each gets it. One that
// every thread blocks is caught too. In a forked child, the former disposition applies until the
// child waits on its copy.
class [[nodiscard]] Signals {
 public:
  // Fails with kInvalidArgument for an empty list, a number that is no signal, SIGKILL, SIGSTOP and
  // the signals of faults, which cannot wait.
  static absl::StatusOr<Signals> catch_these(std::initializer_list<int> signals);

  Signals(Signals&& other) noexcept;
  Signals& operator=(Signals&& other) noexcept;
  ~Signals();

  // Waits for one, and returns its number. One that came earlier is kept; repeats of it merge, as
  // in the kernel. Fails by interruption, and has then taken none.
  absl::StatusOr<int> wait();

 private:
  explicit Signals(std::unique_ptr<detail::SignalReceiver> receiver);

  std::unique_ptr<detail::SignalReceiver> receiver_;
};

// Catches the signals for the length of one wait.
absl::StatusOr<int> wait_for_signal(std::initializer_list<int> signals);

}  // namespace fiberio
