#pragma once

namespace fiberio::detail {

class FiberState;
class Worker;

// How fiberio::debug hears from a runtime's workers. Once set, it must outlive them. Calls come
// from the worker itself, in the middle of its work, and must not wait or throw.
class Observer {
 public:
  // Only while the worker has Care::observed. `next` is null when it goes to its loop. This also
  // ends the turn of whatever ran before, which may have been freed.
  virtual void on_switch(Worker& worker, FiberState* next) = 0;
  // The worker has found work after having none. WorkerMeter::is_busy is already true, and there is
  // a seq_cst fence in between.
  virtual void on_busy(Worker& worker) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace fiberio::detail
