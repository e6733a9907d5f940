#pragma once

#include <boost/context/detail/fcontext.hpp>

#ifdef __GCC_HAVE_DWARF2_CFI_ASM
#define FIBERIO_CFI(directive) directive "\n"
#else
#define FIBERIO_CFI(directive)
#endif

// For the bottom frame of a stack.
#if defined(__x86_64__)
#define FIBERIO_END_BACKTRACES() asm volatile(FIBERIO_CFI(".cfi_undefined rip") "")
#elif defined(__aarch64__)
#define FIBERIO_END_BACKTRACES() asm volatile(FIBERIO_CFI(".cfi_undefined x30") "")
#else
#define FIBERIO_END_BACKTRACES()
#endif

namespace fiberio::detail {

namespace fcontext = boost::context::detail;

// A suspended flow of control. It can be resumed once.
using Continuation = void*;

// What a switch hands to the side that it resumes.
struct Arrival {
  Continuation from;
  void* data;
};

// Where a finished flow goes. Its stack may be reused once the other side has arrived.
struct Departure {
  Continuation to;
  void* data;
};

using Entry = Departure (*)(Arrival);

}  // namespace fiberio::detail
