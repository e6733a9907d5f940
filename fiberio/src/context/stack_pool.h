#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <span>

#include <boost/circular_buffer.hpp>
#include <boost/intrusive/list.hpp>

#include "context/slab.h"

namespace fiberio::detail {

// Stacks of one size. Thread-safe: everything is under the mutex.
//
// Getting one takes two steps. spawn reserves it by count, which is the step that can fail; the
// fiber's first run takes the warmest there is. A fiber that waits in a queue thus touches none.
//
// A free stack is warm if it still has its memory. The pool gives nothing back to the kernel on its
// own, so a wave of fibers finds the last one's stacks as they were. Its owner calls mark_unneeded
// now and then, and whatever was not needed between two such calls goes.
class StackPool {
 public:
  // `exhausted_pools` counts this one from a failed reserve until it has plenty again.
  StackPool(std::size_t stack_size, std::atomic<int>& exhausted_pools)
      : stack_size_(stack_size), exhausted_pools_(exhausted_pools) {}
  StackPool(const StackPool&) = delete;
  StackPool& operator=(const StackPool&) = delete;
  ~StackPool();

  [[nodiscard]] std::size_t stack_size() const { return stack_size_; }

  // Reserves between one and `most`, and says how many. Throws std::system_error.
  std::size_t reserve(std::size_t most);
  void unreserve(std::size_t count);

  // Takes at least one stack, and more only if they are warm, with the warmest last. Each spends a
  // reservation. Returns how many it took.
  std::size_t take(std::span<Stack> stacks);
  // Never allocates.
  void give_back(std::span<const Stack> stacks);

  // Marks the warm stacks and the slabs that have lain idle since the last call.
  void mark_unneeded();
  // For an owner that has no timer. Marks all but a few.
  void mark_all_but_a_few();
  // Gives a small batch of what is marked back to the kernel. False once nothing is left.
  bool release_marked();

 private:
  // A count of free things, which remembers how many of them have lain idle.
  struct Idle {
    void note_count(std::size_t count) {
      low_water = std::min(low_water, count);
      marked = std::min(marked, count);
    }
    void mark(std::size_t count) { marked = std::exchange(low_water, count); }
    void note_release(std::size_t released) {
      marked -= released;
      low_water -= std::min(low_water, released);
    }

    std::size_t low_water = 0;  // The fewest that there have been since the last marking.
    std::size_t marked = 0;
  };

  void add_slab();
  void release(Stack stack);
  void set_exhausted(bool exhausted);

  const std::size_t stack_size_;
  std::atomic<int>& exhausted_pools_;
  std::mutex mutex_;
  boost::intrusive::list<Slab> partial_;  // Slabs with some stacks cold and some not.
  boost::intrusive::list<Slab> unused_;
  boost::circular_buffer<Stack> warm_;  // The most recent is last.
  std::size_t capacity_ = 0;
  std::size_t unreserved_ = 0;
  Idle idle_warm_;
  Idle idle_unreserved_;
  bool is_exhausted_ = false;
};

}  // namespace fiberio::detail
