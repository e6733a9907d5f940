#pragma once

#include <string_view>

#include <fiberio/sync/semaphore.h>

#include "base/status.h"
#include "io/stream_errors.h"

namespace fiberio::detail {

// Stream's rules for writers, for streams that have no descriptor to keep the turn in.
class WriteGate {
 public:
  // Calls act() in the writers' turn.
  template <class Act>
  auto in_turn(const char* what, Act act) -> decltype(act()) {
    const absl::StatusOr<Semaphore::Permit> permit = turn_.acquire_permit();
    if (!permit.ok()) return reworded(permit.status(), what);
    return act();
  }

  // write_some(data) is the stream's write, without the turn. It must check is_torn.
  template <class WriteSome>
  absl::Status write_all(const char* what, std::string_view data, WriteSome write_some) {
    return in_turn(what, [&] {
      for (std::string_view rest = data;;) {
        const absl::StatusOr<std::size_t> written = write_some(rest);
        if (!written.ok() && rest.size() < data.size()) tear();
        if (!written.ok() || *written == rest.size()) return written.status();
        rest.remove_prefix(*written);
      }
    });
  }

  Semaphore::Permit try_take_turn() { return turn_.try_acquire_permit(); }

  // These need the turn.
  void tear() { torn_ = true; }
  [[nodiscard]] bool is_torn() const { return torn_; }

 private:
  Semaphore turn_{1};
  bool torn_ = false;
};

}  // namespace fiberio::detail
