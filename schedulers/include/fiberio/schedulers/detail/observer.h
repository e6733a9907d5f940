#pragma once

#include <cstdint>

#include <fiberio/schedulers/runnable.h>

namespace fiberio::detail {

// A place in an operation where a simulation may run another fiber. At the first two kinds it may
// also throw, to unwind a fiber that spins on after its run has failed.
enum class Point : std::uint8_t {
  query,   // A wait, an attempt or a look.
  yield,   // The caller is about to switch anyway.
  signal,  // An operation that destructors use.
};

// The seam through which the core reaches fiberio::debug, fiberio::hooks and fiberio::testing, none
// of which it links. Each tool attaches one observer to a runtime's dispatcher, and overrides what
// it wants to hear of. The calls come in the middle of the core's work, and must not wait or throw
// except where noted.
class Observer {
 public:
  enum class Tool : std::uint8_t { debug, hooks, testing, count };

  // The program has asked for the tool. It throws if the tool cannot work.
  virtual void on_request() {}
  // The observer has been attached to a runtime.
  virtual void on_attach() {}
  // The calling thread begins to drive a worker.
  virtual void on_drive() {}
  // The calling worker has found work after having none. Its meter already says that it is busy,
  // and a seq_cst fence has followed that.
  virtual void on_busy() {}

  // These two are called only while the runtime is being traced.
  //
  // The worker is about to run `next`, or its own loop if that is null. This also ends the turn of
  // whatever ran before, which may have been freed.
  virtual void on_switch(int /*worker*/, Runnable* /*next*/) {}
  // A fiber has become ready. The call is on its waker's thread, before any worker can take it.
  virtual void on_wakeup(Runnable& /*fiber*/, Wakeup /*wakeup*/) {}

  // This is called only on a thread that runs a simulation, and never under a SpinLock. It may run
  // other fibers before it returns.
  virtual void on_point(Point /*point*/) {}

 protected:
  ~Observer() = default;
};

}  // namespace fiberio::detail
