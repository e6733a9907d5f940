#include "simulation/descriptor_table.h"

#include <mutex>
#include <utility>

namespace fiberio::detail {

struct DescriptorTable::SpareStates {
  static SpareStates& get() {
    static SpareStates& spares = *new SpareStates;
    return spares;
  }

  std::mutex mutex;
  std::vector<std::unique_ptr<States>> all;
};

DescriptorTable::DescriptorTable() {
  SpareStates& spares = SpareStates::get();
  const std::lock_guard guard(spares.mutex);
  if (spares.all.empty()) spares.all.push_back(std::make_unique<States>());
  states_ = std::move(spares.all.back());
  spares.all.pop_back();
}

DescriptorTable::~DescriptorTable() {
  SpareStates& spares = SpareStates::get();
  const std::lock_guard guard(spares.mutex);
  spares.all.push_back(std::move(states_));
}

int DescriptorTable::add(std::shared_ptr<OpenFile> file, const SimulatedProcess& owner) {
  if (free_.empty()) {
    free_.push_back(entries_.size());
    entries_.emplace_back();
  }
  const std::size_t index = free_.back();
  const int fd = kFirstSimulatedFd + static_cast<int>(index);
  if (index == states_->size()) states_->emplace_back(fd);
  free_.pop_back();
  file->context = &(*states_)[index];
  entries_[index] = {.owner = &owner, .file = std::move(file)};
  return fd;
}

FdState* DescriptorTable::find_state(int fd) const {
  if (!is_simulated(fd)) return nullptr;
  const std::size_t index = fd - kFirstSimulatedFd;
  return index < entries_.size() ? &(*states_)[index] : nullptr;
}

IoResult DescriptorTable::close(int fd) {
  if (find(fd) == nullptr) return kNotOpen;
  free_.push_back(fd - kFirstSimulatedFd);
  const Entry closed = std::exchange(entries_[free_.back()], {});
  if (closed.file != nullptr) {
    closed.file->context = nullptr;
    closed.file->close();
  }
  return {};
}

int DescriptorTable::crash(const SimulatedProcess& owner) {
  int count = 0;
  for (Entry& entry : entries_) {
    if (entry.owner != &owner) continue;
    ++count;
    FdContext& context = *std::exchange(std::exchange(entry.file, nullptr)->context, nullptr);
    WakeList chosen;
    const SpinGuard guard(context.lock());
    if (!context.is_open()) continue;
    for (const Direction direction : kDirections) context.cancel_waiters(direction, chosen);
  }
  return count;
}

void DescriptorTable::close_all() {
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    FdState& state = (*states_)[index];
    if (state.is_open()) state.FdContext::borrow().release();
    close(state.fd());
  }
}

}  // namespace fiberio::detail
