#include "context/sanitizers.h"

#include <pthread.h>

#include <array>
#include <new>
#include <span>

#include "context/slab.h"
#include "context/thread_state.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom,
                                                  std::size_t size);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom,
                                                   std::size_t* old_size);
[[gnu::weak]] void* __asan_get_current_fake_stack();
[[gnu::weak]] void* __asan_addr_is_in_fake_stack(void* fake_stack, void* address, void** begin,
                                                 void** end);
[[gnu::weak]] void __lsan_unregister_root_region(const void* start, std::size_t size);
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_destroy_fiber(void* fiber);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

// These functions read whole stacks, and run while the sanitizers' idea of the stack is wrong.
#define FIBERIO_UNCHECKED __attribute__((noinline, no_sanitize("address", "thread")))

namespace fiberio::detail {
namespace {

struct Region {
  std::byte* begin;
  std::byte* end;
};

// What a Continuation points to under a sanitizer. It lives on the stack that it describes.
struct Suspension {
  fcontext::fcontext_t context;
  Region stack;
  std::array<Region, 2> leak_roots;
  void* fake_stack;
  void* tsan_fiber;
  Entry entry;
  // For the side that is resumed.
  void* data;
  Suspension* target;
  bool finished;
};
static_assert(offsetof(Suspension, context) == 0);  // For fcontext_of, and for gdb.

constinit thread_local Region running_stack = {};

FIBERIO_UNCHECKED Region current_stack() {
  if (running_stack.begin == nullptr) {
    pthread_attr_t attributes;
    void* bottom = nullptr;
    std::size_t size = 0;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    running_stack = {static_cast<std::byte*>(bottom), static_cast<std::byte*>(bottom) + size};
  }
  return running_stack;
}

// To catch use after return, ASan moves locals to a "fake stack". Each live frame there is pointed
// to from the real one.
FIBERIO_UNCHECKED Region fake_frames_of(Region real) {
  Region frames = {};
  void* fake_stack =
      __asan_get_current_fake_stack != nullptr ? __asan_get_current_fake_stack() : nullptr;
  if (fake_stack == nullptr) return frames;
  for (std::byte* word = real.begin; word < real.end; word += sizeof(void*)) {
    void* begin = nullptr;
    void* end = nullptr;
    if (__asan_addr_is_in_fake_stack(fake_stack, *reinterpret_cast<void**>(word), &begin, &end) ==
        nullptr) {
      continue;
    }
    if (frames.begin == nullptr || begin < frames.begin) {
      frames.begin = static_cast<std::byte*>(begin);
    }
    if (end > frames.end) frames.end = static_cast<std::byte*>(end);
  }
  return frames;
}

// LSan scans only stacks that are running. This is done before the switch, so that a check from
// another thread never finds a stack that is neither running nor registered.
FIBERIO_UNCHECKED void add_leak_roots(Suspension& self) {
  const Region live = {static_cast<std::byte*>(__builtin_frame_address(0)), self.stack.end};
  self.leak_roots = {live, fake_frames_of(live)};
  for (const Region root : self.leak_roots) {
    if (root.begin != nullptr) __lsan_register_root_region(root.begin, root.end - root.begin);
  }
}

FIBERIO_UNCHECKED fcontext::transfer_t leave(Suspension& self, Departure departure) {
  auto& target = *static_cast<Suspension*>(departure.to);
  self.target = &target;
  self.data = departure.data;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(self.finished ? nullptr : &self.fake_stack, target.stack.begin,
                                   target.stack.end - target.stack.begin);
  }
  if (__tsan_switch_to_fiber != nullptr) {
    self.tsan_fiber = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(target.tsan_fiber, 0);
  }
  return fcontext::jump_fcontext(target.context, &self);
}

FIBERIO_UNCHECKED Arrival land(fcontext::transfer_t transfer) {
  auto& from = *static_cast<Suspension*>(transfer.data);
  const Suspension& self = *from.target;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(self.fake_stack, nullptr, nullptr);
  }
  running_stack = self.stack;
  for (const Region root : self.leak_roots) {
    if (root.begin != nullptr) __lsan_unregister_root_region(root.begin, root.end - root.begin);
  }
  if (from.finished && __tsan_destroy_fiber != nullptr) __tsan_destroy_fiber(from.tsan_fiber);
  from.context = transfer.fctx;
  return {.from = &from, .data = from.data};
}

FIBERIO_UNCHECKED void sanitized_stack_base(fcontext::transfer_t transfer) {
  FIBERIO_END_BACKTRACES();
  Suspension& self = *static_cast<Suspension*>(transfer.data)->target;
  const Departure departure = self.entry(land(transfer));
  self.finished = true;
  leave(self, departure);
}

}  // namespace

FIBERIO_UNCHECKED Arrival sanitized_jump(Departure departure) {
  [[maybe_unused]] const FloatModeKeeper keeper;
  __builtin_unwind_init();  // Spills the callers' registers where add_leak_roots will see them.
  Suspension self = {};
  self.stack = current_stack();
  if (__lsan_register_root_region != nullptr) add_leak_roots(self);
  return land(leave(self, departure));
}

FIBERIO_UNCHECKED Continuation make_sanitized_continuation(Stack stack, Entry entry) {
  const std::span extent = stack.slab->extent(stack);
  auto* self = new (stack.top - sizeof(Suspension)) Suspension{};
  self->context = fcontext::make_fcontext(self, stack.slab->stack_size(), sanitized_stack_base);
  self->stack = {extent.data(), extent.data() + extent.size()};
  self->entry = entry;
  if (__tsan_create_fiber != nullptr) self->tsan_fiber = __tsan_create_fiber(0);
  return self;
}

}  // namespace fiberio::detail
