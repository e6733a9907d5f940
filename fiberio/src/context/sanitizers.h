#pragma once

// The switch as ASan, LSan and TSan need to hear of it. They are found through weak symbols, so
// that one build of the library serves programs with and without them.

#include <cstddef>

#include "context/continuation.h"
#include "context/stack.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __lsan_register_root_region(const void* start, std::size_t size);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace fiberio::detail {

// ASan includes LSan.
inline bool has_sanitizer() {
  return __lsan_register_root_region != nullptr || __tsan_switch_to_fiber != nullptr;
}

// Under a sanitizer, a Continuation points to a record that starts with it.
inline fcontext::fcontext_t fcontext_of(Continuation continuation) {
  return has_sanitizer() ? *static_cast<fcontext::fcontext_t*>(continuation) : continuation;
}

Arrival sanitized_jump(Departure departure);
Continuation make_sanitized_continuation(Stack stack, Entry entry);

}  // namespace fiberio::detail
