// What the calling fiber can learn or say about itself.

#include <pthread.h>

#include <memory>
#include <system_error>

#include <fiberio/runtime/this_fiber.h>

#include "context/slab.h"
#include "task/executor.h"

namespace fiberio::this_fiber {
namespace {

std::span<std::byte> bounds_of_thread() {
  pthread_attr_t attributes;
  if (const int error = pthread_getattr_np(pthread_self(), &attributes)) {
    throw std::system_error(error, std::generic_category(), "finding the thread's stack");
  }
  void* lowest = nullptr;
  std::size_t size = 0;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return {static_cast<std::byte*>(lowest), size};
}

}  // namespace

FiberId id() {
  const detail::FiberState* fiber = detail::FiberState::current();
  return fiber != nullptr ? fiber->id : FiberId();
}

// Other threads read a name under the lock of the fiber's shard.
void set_name(std::string name) {
  detail::FiberState* fiber = detail::FiberState::current();
  if (fiber == nullptr) return;
  auto text = std::make_unique<const std::string>(std::move(name));
  const detail::SpinGuard guard(
      detail::Executor::of(*fiber).registry().shards()[fiber->shard].lock);
  text = fiber->exchange_name(std::move(text));
}

std::span<std::byte> stack_bounds() {
  const detail::Waiter& waiter = detail::Waiter::current();
  if (waiter.nested_stack == nullptr && !waiter.is_fiber()) return bounds_of_thread();
  const detail::Stack stack =
      waiter.nested_stack != nullptr ? waiter.nested_stack->stack : waiter.stack;
  return stack.slab->extent(stack);
}

}  // namespace fiberio::this_fiber
