#pragma once

#include <poll.h>

#include <array>
#include <span>

#include <absl/container/inlined_vector.h>

#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// The descriptors that a plain thread waits for. They are in an epoll set, because poll would keep
// their files open after a close, and with them a listener's port.
class PollSet {
 public:
  // The caller must hold the lock of the descriptor's context, which keeps the descriptor open.
  IoResult add(pollfd entry);

  // Returns what the thread should poll, in the form that ParkOptions::polled takes.
  std::span<pollfd> entries() { return epoll_ ? entries_ : std::span<pollfd>(); }

 private:
  UniqueFd unblocker_;
  UniqueFd epoll_;
  std::array<pollfd, 2> entries_ = {};
  absl::InlinedVector<pollfd, 2> added_;
};

}  // namespace fiberio::detail
