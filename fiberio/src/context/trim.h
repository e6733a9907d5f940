#pragma once

// Gives back the pages below a stack pointer, which hold only what returned calls have left.

#include "context/stack.h"

namespace fiberio::detail {

// Whether any page below `in_use` is resident. Any thread may ask about a stack that is in use.
bool is_worth_trimming(const Stack& stack, const void* in_use);

// For the flow that runs on the stack. It does nothing unless its calls lead all the way to the
// stack's top. They do not if the caller is on a stack that was carved out of this one, as
// makecontext allows, and then there are live frames below it.
void trim_own_stack(const Stack& stack);

}  // namespace fiberio::detail
