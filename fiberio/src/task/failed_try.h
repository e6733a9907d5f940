#pragma once

namespace fiberio::detail {

// Returns false, for a try_lock or the like that has failed. The caller may be looping until a
// holder on its own thread lets go, so a long run of failures yields. A few never do, since the
// caller may hold a thread's lock across them, as std::lock does.
bool fail_try();

}  // namespace fiberio::detail
