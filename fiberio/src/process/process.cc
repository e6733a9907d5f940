#include <array>
#include <utility>

#include <absl/strings/str_cat.h>

#include <fiberio/io/process.h>

#include "base/status.h"
#include "process/child.h"
#include "process/launch.h"

namespace fiberio {

absl::StatusOr<Process> Process::start(const std::vector<std::string>& argv,
                                       const ProcessOptions& options) {
  absl::StatusOr<detail::Launched> launched = detail::launch_child(argv, options);
  if (!launched.ok()) return launched.status();
  Process process;
  process.child_ = std::move(launched->child);
  const std::array streams = {&process.in, &process.out, &process.err};
  for (std::size_t number = 0; number < streams.size(); ++number) {
    detail::UniqueFd& pipe = launched->pipes[number];
    if (!pipe) continue;
    absl::StatusOr<FdStream> stream = FdStream::adopt(pipe.get());
    if (!stream.ok()) return stream.status();
    pipe.release();
    *streams[number] = *std::move(stream);
  }
  return process;
}

Process& Process::operator=(Process&& other) noexcept {
  Process former(std::move(other));
  std::swap(in, former.in);
  std::swap(out, former.out);
  std::swap(err, former.err);
  std::swap(child_, former.child_);
  return *this;
}

Process::~Process() {
  if (child_ != nullptr) child_->kill_and_reap();
}

pid_t Process::pid() const { return child_ != nullptr ? child_->pid() : -1; }

absl::Status Process::signal(int number) {
  if (child_ == nullptr) return detail::errno_status(EBADF, "signal a process");
  return detail::to_status(child_->signal(number), [&] {
    return absl::StrCat("send signal ", number, " to ", child_->name());
  });
}

absl::StatusOr<ProcessExit> Process::wait() {
  const std::shared_ptr<detail::Child> child = child_;  // This object may go during the wait.
  if (child == nullptr) return detail::errno_status(EBADF, "wait for a process");
  return child->wait();
}

}  // namespace fiberio
