#include "io/exit_entry.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include <fiberio/reactor/detail/fd_arena.h>

#include "io/fd_state.h"

namespace fiberio::detail {
namespace {

// The flag is set only once atexit has returned. Two threads may then both register the handler,
// which is harmless, but none can go on in the belief that it is there when it is not.
constinit std::atomic<bool> has_exit_handler = false;
constinit std::atomic<pthread_t> exiting_thread = 0;  // It is set when the handler first runs.
// The exiting thread has a flag of its own, which a late store from another thread cannot spoil.
constinit bool will_run_again = false;

}  // namespace

std::shared_ptr<ExitEntry> ExitEntry::add(int fd, const Delivery& delivery) {
  auto entry = std::make_shared<ExitEntry>(fd, delivery);
  entry->link_ = entry;
  tsan_release(entry.get());
  FdState::find(fd)->exit_entry = entry.get();
  // A static's destructor may close a stream after the handler has run, and then it must run again.
  // Workers that are still running must not ask for that, or they could put the end off for ever.
  if (exiting_thread == pthread_self()) {
    if (!will_run_again) will_run_again = std::atexit(deliver_all) == 0;
  } else if (exiting_thread == 0 && !has_exit_handler) {
    if (std::atexit(deliver_all) == 0) has_exit_handler = true;
  }
  return entry;
}

// Whoever has the last share closes the socket. The count of shares orders that after the delivery,
// which ThreadSanitizer cannot see if only the program is built for it.
ExitEntry::~ExitEntry() { tsan_acquire(this); }

void ExitEntry::withdraw() const {
  tsan_release(this);
  take(socket_.get());
}

std::shared_ptr<ExitEntry> ExitEntry::take(int fd) {
  FdState* state = FdState::find(fd);
  ExitEntry* entry = state != nullptr ? state->exit_entry.exchange(nullptr) : nullptr;
  if (entry == nullptr) return nullptr;
  tsan_acquire(entry);
  return std::move(entry->link_);
}

// It waits only for the entries that are there at the start, since workers may keep adding more.
void ExitEntry::deliver_all() {
  constexpr std::chrono::milliseconds kPause{1};
  exiting_thread = pthread_self();
  will_run_again = false;
  std::shared_ptr<ExitEntry> unfinished;
  for (int fd = FdArena::highest_number(); fd >= 0; --fd) {
    if (const std::shared_ptr entry = take(fd)) entry->link_ = std::exchange(unfinished, entry);
  }
  while (unfinished != nullptr) {
    for (std::shared_ptr<ExitEntry>* link = &unfinished; *link != nullptr;) {
      if ((*link)->delivery_.look()) {
        *link = std::exchange((*link)->link_, nullptr);
      } else {
        link = &(*link)->link_;
      }
    }
    if (unfinished != nullptr) std::this_thread::sleep_for(kPause);
  }
}

}  // namespace fiberio::detail
