#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <utility>

#include "context/stack_pool.h"

namespace fiberio::detail {

// One worker's share of a pool: some reservations and some warm stacks. It trades with the pool in
// batches, so fibers come and go without touching the pool's mutex. Only that worker may use it.
class alignas(64) StackCache {
 public:
  explicit StackCache(StackPool& pool) : pool_(pool) {}
  StackCache(const StackCache&) = delete;
  StackCache& operator=(const StackCache&) = delete;
  ~StackCache() { empty_out(); }

  [[nodiscard]] bool has_reservation() const { return reserved_ != 0; }
  // Throws std::system_error, unless it has one.
  void reserve() {
    if (reserved_ == 0) [[unlikely]] {
      reserve_batch();
    }
    --reserved_;
  }

  // For a fiber that has a reservation, from this worker or another.
  [[gnu::always_inline]] const Stack& take() {
    keep_reservation();
    if (warm_count_ == 0) [[unlikely]] {
      take_batch();
    }
    if (warm_count_ > 1) __builtin_prefetch(warm_[warm_count_ - 2].leftover);
    return warm_[--warm_count_];
  }

  // For a fiber that gets a stack that is already out of the pool. Its reservation goes unspent,
  // and serves the next spawn.
  void keep_reservation() {
    if (++reserved_ > 4 * kBatch) [[unlikely]] {
      unreserve_batch();
    }
  }

  // The stack stays here at least until the next call, so the caller may still be running on it.
  void give_back(const Stack& stack) {
    if (warm_count_ == warm_.size()) [[unlikely]] {
      give_back_batch();
    }
    warm_[warm_count_++] = stack;
  }

  void empty_out() {
    if (warm_count_ + reserved_ == 0) return;
    pool_.give_back(std::span(warm_).first(std::exchange(warm_count_, 0)));
    pool_.unreserve(std::exchange(reserved_, 0));
  }

 private:
  static constexpr std::size_t kBatch = 32;

  [[gnu::noinline]] void reserve_batch() {
    try {
      reserved_ = pool_.reserve(2 * kBatch);
    } catch (...) {
      if (warm_count_ == 0) throw;
      empty_out();  // The pool does not count the stacks that are here.
      reserved_ = pool_.reserve(1);
    }
  }

  [[gnu::noinline]] void unreserve_batch() {
    pool_.unreserve(2 * kBatch);
    reserved_ -= 2 * kBatch;
  }

  [[gnu::noinline]] void take_batch() {
    warm_count_ = pool_.take(std::span(warm_).first(std::min(reserved_, kBatch)));
    reserved_ -= warm_count_;
  }

  [[gnu::noinline]] void give_back_batch() {
    pool_.give_back(std::span(warm_).first(kBatch));
    std::copy_n(warm_.begin() + kBatch, kBatch, warm_.begin());
    warm_count_ = kBatch;
  }

  StackPool& pool_;
  std::size_t reserved_ = 0;
  std::size_t warm_count_ = 0;
  std::array<Stack, 2 * kBatch> warm_;  // The most recent is last.
};

}  // namespace fiberio::detail
