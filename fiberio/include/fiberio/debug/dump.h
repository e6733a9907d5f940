#pragma once

#include <memory>
#include <string>

#include <fiberio/runtime/runtime.h>

namespace fiberio::debug {

struct DumpOptions {
  // Whether backtraces show fiberio's own frames too, beyond the function that the program called.
  bool all_frames = false;
};

// Every fiber: its name, state and worker, what it waits for and for how long it has, its id, who
// spawned it, and its backtrace. Fibers with the
// same backtrace are grouped. Any thread or fiber may call it, but not a signal handler. It keeps
// the calling thread, needs nothing of the workers, and holds each fiber still only while reading
// it, so on a busy runtime the lines are not from one instant.
//
// A fiber that is running is interrupted with SIGURG. Calls that no signal restarts, such as
// usleep and poll, then return early with EINTR. If its thread does not answer within a second,
// the fiber is listed without a backtrace.
std::string dump(Runtime& runtime, DumpOptions options = {});

// Prints a dump to standard error each time the signal comes, for as long as it exists. It has a
// thread of its own, so it works when every worker is stuck. Destroy it before the runtime.
class DumpOnSignal {
 public:
  // Throws std::invalid_argument for a signal that Signals refuses, and std::system_error for
  // exhausted resources.
  [[nodiscard]] DumpOnSignal(Runtime& runtime, int signal, DumpOptions options = {});
  DumpOnSignal(const DumpOnSignal&) = delete;
  DumpOnSignal& operator=(const DumpOnSignal&) = delete;
  // Waits for a dump that is under way, and gives the signal back its former disposition.
  ~DumpOnSignal();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fiberio::debug
