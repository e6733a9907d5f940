// A C++ file stream is in the middle of changing its buffer while it writes that out. A fiber that
// shares the stream would meanwhile send the same bytes again, or have its own thrown away. So the
// buffer counts as a lock, as a stdio stream's does, and the write keeps the worker. Reads do the
// same for std::cin, which is the one input that unrelated code shares.
//
// These are the functions through which libstdc++ makes those syscalls. The hooks are weak, and
// initialisers.cc explains the rest: --wrap reaches a static libstdc++.

#include <ios>

#include "hooks/held_locks.h"
#include "hooks/real.h"

namespace fiberio::detail::hooks {

using Count = std::streamsize;

int descriptor_of_file(void* file) __asm__("_ZNSt12__basic_fileIcE2fdEv");

namespace {

template <class Function, class... Args>
Count with_buffer_held(Function& transfer, void* file, Args... args) {
  return call_as_lock_holder({.kind = "C++ stream buffer", .address = file}, transfer, file,
                             args...);
}

template <class Function>
Count read_stream(Function& read, void* file, char* data, Count size) {
  return descriptor_of_file(file) == STDIN_FILENO ? with_buffer_held(read, file, data, size)
                                                  : read(file, data, size);
}

}  // namespace

// `parameters` has its parentheses, and the rest are their names. The function that --wrap leads to
// is weak, so that a link without that flag still succeeds.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
#define FIBERIO_HOOK_STREAM(name, symbol, transfer, parameters, ...)                         \
  constinit Real<Count parameters> next_##name(symbol, nullptr);                             \
  [[gnu::weak, gnu::visibility("default")]] Count linked_##name parameters __asm__(          \
      "__real_" symbol);                                                                     \
  [[gnu::weak, gnu::visibility("default"), gnu::used]] Count hook_##name parameters __asm__( \
      symbol);                                                                               \
  [[gnu::visibility("default"), gnu::used]] Count wrap_##name parameters __asm__(            \
      "__wrap_" symbol);                                                                     \
  Count hook_##name parameters { return transfer(next_##name, __VA_ARGS__); }                \
  Count wrap_##name parameters { return transfer(linked_##name, __VA_ARGS__); }

FIBERIO_HOOK_STREAM(xsputn, "_ZNSt12__basic_fileIcE6xsputnEPKcl", with_buffer_held,
                    (void* file, const char* data, Count size), file, data, size)
FIBERIO_HOOK_STREAM(xsputn_2, "_ZNSt12__basic_fileIcE8xsputn_2EPKclS2_l", with_buffer_held,
                    (void* file, const char* data, Count size, const char* more, Count more_size),
                    file, data, size, more, more_size)
FIBERIO_HOOK_STREAM(xsgetn, "_ZNSt12__basic_fileIcE6xsgetnEPcl", read_stream,
                    (void* file, char* data, Count size), file, data, size)
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

}  // namespace fiberio::detail::hooks
