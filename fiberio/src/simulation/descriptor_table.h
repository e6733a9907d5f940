#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/simulation.h"
#include "io/fd_state.h"
#include "simulation/open_file.h"

namespace fiberio::detail {

// The descriptors of one run. The hosts share the numbers, which are the same in every run.
class DescriptorTable {
 public:
  DescriptorTable();
  DescriptorTable(const DescriptorTable&) = delete;
  DescriptorTable& operator=(const DescriptorTable&) = delete;
  // close_all must have come first.
  ~DescriptorTable();

  struct Entry {
    const SimulatedProcess* owner = nullptr;  // It is null while the number is free.
    std::shared_ptr<OpenFile> file;           // It is null once the owner has crashed.
  };

  int add(std::shared_ptr<OpenFile> file, const SimulatedProcess& owner);
  // Null unless it is open.
  [[nodiscard]] const Entry* find(int fd) const {
    const std::size_t index = fd - kFirstSimulatedFd;
    return index < entries_.size() && entries_[index].owner != nullptr ? &entries_[index] : nullptr;
  }
  [[nodiscard]] FdState* find_state(int fd) const;
  IoResult close(int fd);

  // Parts the process's descriptors from their files, and cancels the calls that are under way on
  // them. The numbers stay taken until they are closed. Returns how many there are.
  int crash(const SimulatedProcess& owner);
  // For the end of the run. A socket or File that outlives it finds itself closed.
  void close_all();

 private:
  // An FdState is never freed, so these pass from one run to the next.
  using States = std::deque<FdState>;
  struct SpareStates;

  std::unique_ptr<States> states_;
  std::vector<Entry> entries_;
  std::vector<std::size_t> free_;
};

}  // namespace fiberio::detail
