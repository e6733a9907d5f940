#pragma once

#include <fiberio/schedulers/detail/intrusive.h>

namespace fiberio::detail {

class CancelGroup;
class Waiter;

// A child's place in the list of its CancelGroup.
struct GroupMember : UncheckedHook {
  CancelGroup* group = nullptr;
  Waiter* waiter = nullptr;
};

}  // namespace fiberio::detail
