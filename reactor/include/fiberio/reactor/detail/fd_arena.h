#pragma once

#include <array>
#include <cstdint>
#include <forward_list>
#include <mutex>

#include <boost/intrusive/list.hpp>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// Holds every FdContext of the process. Descriptor numbers are process-wide, so runtimes share it,
// and it is never destroyed.
class FdArena {
 public:
  static FdArena& instance();

  // The context last entered for the number, or null. Takes no lock.
  static FdContext* find(int fd);

  // No context has ever had a higher number.
  static int highest_number();

  static bool is_owned(int fd);

  // Takes over a descriptor, to be closed by FdContext::close.
  FdRef adopt(UniqueFd fd);

  // Refers to any open descriptor, owned or bare. The context is null if it is not open.
  FdRef borrow(int fd);

  // Drops the registrations of a reactor that is going away.
  void forget(const Reactor& reactor);

  // After a fork, so that the child may close what it has inherited, or serve it on a new runtime.
  void start_over_in_child();

 private:
  friend class FdContext;
  using List = boost::intrusive::list<FdContext, boost::intrusive::constant_time_size<false>>;

  FdArena() = default;

  FdRef enter(int fd, bool owned);  // Needs the mutex.
  void recycle(FdContext& context);

  std::mutex mutex_;
  std::forward_list<std::array<FdContext, 16>> chunks_;
  List free_;
  List live_;
  std::uint32_t last_generation_ = 0;
};

}  // namespace fiberio::detail
