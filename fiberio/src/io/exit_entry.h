#pragma once

#include <boost/intrusive/list.hpp>

#include "io/delivery.h"

namespace fiberio::detail {

// While it exists, exit completes the delivery before it ends the process, and with it the fiber or
// thread that was doing so. The socket must stay open for as long.
//
// That fiber's worker may be stuck, or be the very thread that is exiting. So exit does not wait
// for it, but works on a copy of the delivery. One mutex guards the list of entries and those
// copies. exit holds it during each pass, so no entry can end, nor its socket close, under a look.
class ExitEntry : public boost::intrusive::list_base_hook<> {
 public:
  explicit ExitEntry(const Delivery& delivery);
  ExitEntry(const ExitEntry&) = delete;
  ExitEntry& operator=(const ExitEntry&) = delete;
  ~ExitEntry();

 private:
  static void deliver_all();

  Delivery delivery_;
  bool is_awaited_ = false;
};

}  // namespace fiberio::detail
