// Runs the most urgent fiber first, under a policy that the library does not know.

#include <chrono>
#include <iostream>
#include <memory>

#include <fiberio/fiberio.h>

#include "deadline_policy.h"

namespace {

fiberio::Fiber<> announce(const char* job, int minutes) {
  return fiberio::spawn([=] {
    const fiberio::Timeout timeout(std::chrono::minutes{minutes});
    fiberio::this_fiber::yield();  // From here on the policy sees the deadline.
    std::cout << minutes << " min: " << job << '\n';
  });
}

}  // namespace

int main() {
  // With one worker, nothing starts until the spawner waits, so deadlines alone decide the order.
  fiberio::Runtime runtime({.workers = 1, .policy = std::make_unique<example::DeadlinePolicy>()});
  runtime.run([] {
    fiberio::Fiber<> jobs[] = {
        announce("compact the log", 60),
        announce("renew the lease", 5),
        announce("send a heartbeat", 1),
        announce("write a snapshot", 15),
    };
    for (fiberio::Fiber<>& job : jobs) job.join();
  });
}
