// Itself makes no call that would draw the hooks into the link.

#include <sys/eventfd.h>

#include <cstddef>
#include <exception>
#include <iostream>

#include <fiberio/runtime/runtime.h>

extern "C" bool receive(int fd, std::size_t size);

int main() try {
  // Without the hooks, the first reader keeps the only worker from the writer.
  const bool received = fiberio::Runtime({.workers = 1, .hooks = true}).run([] {
    const int fd = eventfd(0, EFD_SEMAPHORE);
    auto first = fiberio::spawn([fd] { return receive(fd, sizeof(eventfd_t)); });
    auto second = fiberio::spawn([fd] { return receive(fd, sizeof(eventfd_t)); });
    auto writer = fiberio::spawn([fd] { eventfd_write(fd, 2); });
    return first.join() && second.join();
  });
  return received ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
