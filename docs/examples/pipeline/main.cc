// Three stages joined by bounded channels. A stage that gets ahead waits for room, so memory stays
// flat however long the input is, and a failure in any stage cancels the others.

#include <algorithm>
#include <iostream>

#include <fiberio/fiberio.h>

namespace {

using Numbers = fiberio::Channel<int>;

constexpr int kLimit = 10'000;
constexpr int kCapacity = 16;
constexpr int kTesters = 4;

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

absl::Status generate(Numbers& out) {
  for (int number = 2; number < kLimit; ++number) {
    if (absl::Status sent = out.send(number); !sent.ok()) return sent;
  }
  out.close();
  return absl::OkStatus();
}

absl::Status keep_primes(Numbers& in, Numbers& out) {
  for (const int number : in) {
    if (!is_prime(number)) continue;
    if (absl::Status sent = out.send(number); !sent.ok()) return sent;
  }
  return absl::OkStatus();
}

// The testers share `out`, so it can be closed only when the last has finished.
absl::Status keep_primes_in_parallel(Numbers& in, Numbers& out) {
  absl::Status status = fiberio::with_scope([&](fiberio::Scope& testers) {
    for (int i = 0; i < kTesters; ++i) testers.spawn([&] { return keep_primes(in, out); });
  });
  if (status.ok()) out.close();
  return status;
}

void summarize(Numbers& in) {
  int count = 0;
  int largest = 0;
  for (const int prime : in) {
    ++count;
    largest = std::max(largest, prime);
  }
  std::cout << count << " primes below " << kLimit << "; the largest is " << largest << '\n';
}

absl::Status run_pipeline() {
  Numbers candidates(kCapacity);
  Numbers primes(kCapacity);
  return fiberio::with_scope([&](fiberio::Scope& stages) {
    stages.spawn([&] { return generate(candidates); });
    stages.spawn([&] { return keep_primes_in_parallel(candidates, primes); });
    stages.spawn([&] { summarize(primes); });
  });
}

}  // namespace

int main() {
  fiberio::Runtime runtime;
  const absl::Status status = runtime.run(run_pipeline);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
