#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <fiberio/runtime/clock.h>
#include <fiberio/wait/detail/awaited.h>

namespace fiberio::detail {

class FiberState;
class Waiter;

// Who waits for what, in words, for a dump or a report of a deadlock. First add every fiber, then
// ask about each by the order of adding. Nothing is read from a fiber after its `add`.
class WaitDescriptions {
 public:
  // An address tells one primitive from another, but differs from run to run.
  enum class Addresses : bool { hidden, shown };

  explicit WaitDescriptions(Addresses addresses) : addresses_(addresses) {}

  // Call this from Registry::for_each. The fiber must be unable to run meanwhile.
  void add(const FiberState& fiber);
  // Adds a fiber that may be running. It can be named as the holder of a lock, but shows no wait.
  void add_name_only(const FiberState& fiber);

  [[nodiscard]] std::size_t size() const { return fibers_.size(); }
  // As in `#2 "writer"`. The last added is #1, since for_each ends with the oldest.
  [[nodiscard]] std::string label(std::size_t index) const;
  // As in `lock a Mutex, held by #2 "writer"`, or `wait to read (descriptor 7), times out in 3 s`.
  // Empty unless the fiber was in a wait.
  [[nodiscard]] std::string wait(std::size_t index, TimePoint now) const;

 private:
  struct Entry {
    std::string name;
    std::vector<Awaited> cases;  // The wait itself, and then a select's cases.
    int cases_left_out = 0;
    const Waiter* holder = nullptr;  // Who has the lock that it waits for. It may be gone.
    TimePoint until = TimePoint::max();
    TimePoint deadline = TimePoint::max();
  };

  [[nodiscard]] std::string describe(const Awaited& awaited) const;
  [[nodiscard]] std::string label_at(const Waiter* address, std::string_view otherwise) const;

  Addresses addresses_;
  std::vector<Entry> fibers_;
  std::unordered_map<const Waiter*, std::size_t> index_by_address_;
};

}  // namespace fiberio::detail
