#pragma once

// Waits for one child process, signals it and reaps it, without touching SIGCHLD.
//
// A pidfd names the child for good, and becomes readable when it ends. Where there is none, a
// thread blocks in waitid, reaps the child, and writes an eventfd that takes the pidfd's place.
//
// A pid may be reused once its process has been reaped. So reaping and signalling hold the mutex,
// and a signal follows a check that the child has not ended. That leaves one gap, and only without
// a pidfd: the program's own waitpid(-1), and then a whole cycle of the system's pids, would have
// to come between the check and the next syscall.

#include <sys/types.h>
#include <sys/wait.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <absl/status/statusor.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/io/process_types.h>
#include <fiberio/reactor/detail/io_result.h>
#include <fiberio/reactor/detail/process_stamp.h>
#include <fiberio/reactor/detail/unique_fd.h>

namespace fiberio::detail {

// Its owner shares it with waits under way and with its thread, and must call kill_and_reap.
class Child : public std::enable_shared_from_this<Child> {
 public:
  // It is made before the process, so that no lack of memory can leave that without an owner.
  explicit Child(std::string name) : name_(std::move(name)) {}

  // Takes the process over, even if it fails or throws std::bad_alloc. The pidfd may be empty.
  IoResult adopt(pid_t pid, UniqueFd pidfd);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // This descriptor is readable once the child has ended.
  [[nodiscard]] int ended_fd() const { return ended_->fd(); }

  // These are as Process describes them.
  IoResult signal(int number);
  absl::StatusOr<ProcessExit> wait();
  void kill_and_reap() noexcept;

 private:
  // Reaps the child if it has ended, and returns whether anyone has.
  bool try_reap();
  bool try_reap_locked();
  IoResult call_waitid(siginfo_t& info, int options) const;
  IoResult park_until_reaped();
  void block_until_reaped();
  IoResult reap_on_thread() noexcept;

  const std::string name_;  // It is in quotes.
  const ProcessStamp stamp_;
  // Only adopt writes these three.
  pid_t pid_ = -1;
  bool has_pidfd_ = false;
  std::optional<Descriptor> ended_;
  bool has_thread_ = false;  // Only the owner uses this.

  std::mutex mutex_;  // It guards the rest, which never changes again once is_reaped_ is set.
  bool is_reaped_ = false;
  std::optional<ProcessExit> exit_;  // It stays empty if the status was lost.
};

}  // namespace fiberio::detail
