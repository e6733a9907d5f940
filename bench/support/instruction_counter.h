#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

namespace fiberio::bench {

#ifdef __x86_64__
inline constexpr bool kCanCountInstructions = true;
#else
inline constexpr bool kCanCountInstructions = false;
#endif

// The user-mode instructions that this thread executes during `work`, in whichever fiber, less
// those of an empty one. It single-steps, so it needs no performance counter or privilege, and
// takes microseconds for each. Not under a debugger.
//
// A copy of the process does the work, so it has no effect here. The copy has only this thread: a
// runtime's monitor would take so slow a worker for a stuck one, and disturb it.
std::int64_t count_instructions(absl::FunctionRef<void()> work);

}  // namespace fiberio::bench
