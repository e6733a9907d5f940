#include "io/exit_entry.h"

#include <pthread.h>

#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

namespace fiberio::detail {
namespace {

struct ExitList {
  static ExitList& get() {
    static ExitList& list = *new ExitList;  // Never destroyed: fibers may outlast main.
    return list;
  }
  ExitList() {
    // A forked child has none of the entries' fibers and threads.
    pthread_atfork(nullptr, nullptr, [] {
      std::construct_at(&get().mutex);
      std::construct_at(&get().entries);
    });
  }

  std::timed_mutex mutex;
  boost::intrusive::list<ExitEntry> entries;
  bool has_exit_handler = false;
  std::optional<std::thread::id> exiting_thread;  // Once the handler has run.
};

}  // namespace

ExitEntry::ExitEntry(const Delivery& delivery) : delivery_(delivery) {
  ExitList& list = ExitList::get();
  const std::lock_guard guard(list.mutex);
  list.entries.push_back(*this);
  // A static's destructor may close a stream after the handler has run, and then it must run again.
  // Workers that are still running must not ask for that, or they could put the end off for ever.
  const bool may_ask = !list.exiting_thread || list.exiting_thread == std::this_thread::get_id();
  if (!list.has_exit_handler && may_ask) list.has_exit_handler = std::atexit(deliver_all) == 0;
}

ExitEntry::~ExitEntry() {
  ExitList& list = ExitList::get();
  const std::lock_guard guard(list.mutex);
  list.entries.erase(list.entries.iterator_to(*this));
}

void ExitEntry::deliver_all() {
  constexpr std::chrono::milliseconds kPause{1};
  // A signal handler that calls exit may have interrupted the mutex's holder.
  constexpr std::chrono::seconds kLongestLockWait{1};
  ExitList& list = ExitList::get();
  for (bool is_first_pass = true;; is_first_pass = false, std::this_thread::sleep_for(kPause)) {
    const std::unique_lock lock(list.mutex, std::chrono::system_clock::now() + kLongestLockWait);
    if (!lock) return;
    bool all_are_over = true;
    for (ExitEntry& each : list.entries) {
      each.is_awaited_ |= is_first_pass;  // Workers that are still running may keep adding more.
      if (each.is_awaited_) all_are_over &= each.delivery_.look();
    }
    if (!all_are_over) continue;
    list.has_exit_handler = false;
    list.exiting_thread = std::this_thread::get_id();
    return;
  }
}

}  // namespace fiberio::detail
