#pragma once

#include <memory>

#include <fiberio/reactor/detail/unique_fd.h>

#include "io/delivery.h"

namespace fiberio::detail {

// Has exit complete a lingering close before it ends the process, and with it the fiber or thread
// that was doing so.
//
// That fiber's worker may be stuck, or be the very thread that is exiting. So exit does not wait
// for it, but works on a copy of the delivery. The entry waits in the FdState of its socket's
// number, where exit looks for it, so adding one takes no lock. The fiber and exit both try to take
// it out with an exchange, and the winner gets the table's share in it. The socket is closed with
// the last share, so never under the other's syscall.
class ExitEntry {
 public:
  // Takes over a socket that has been released, unless it throws std::bad_alloc.
  static std::shared_ptr<ExitEntry> add(int fd, const Delivery& delivery);
  // Tells exit that the delivery is over.
  void withdraw() const;

  ExitEntry(int fd, const Delivery& delivery) : socket_(fd), delivery_(delivery) {}
  ~ExitEntry();

 private:
  static std::shared_ptr<ExitEntry> take(int fd);
  static void deliver_all();

  const UniqueFd socket_;
  Delivery delivery_;
  // It is the table's share in this entry, and once exit has taken that, the next in exit's list.
  std::shared_ptr<ExitEntry> link_;
};

}  // namespace fiberio::detail
