#pragma once

#include <memory>
#include <utility>

#include <fiberio/sync/event.h>

namespace fiberio::detail {

// Gives out an Event that is set at the next change to something. Each change has an Event of its
// own, made on demand, so none is ever reset under a waiter that has yet to see it. The lock of
// whatever changes must guard this too.
class NextChange {
 public:
  std::shared_ptr<Event> event() {
    if (event_ == nullptr) event_ = std::make_shared<Event>();
    return event_;
  }
  void announce() {
    if (event_ != nullptr) std::exchange(event_, nullptr)->set();
  }

 private:
  std::shared_ptr<Event> event_;
};

}  // namespace fiberio::detail
