// The caller serves all three pipes itself, and waits for them and for the child's end in one
// select. So no full pipe can hold up another, and a plain thread needs no fiber.

#include <sys/ioctl.h>

#include <optional>
#include <string_view>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <fiberio/io/detail/descriptor.h>
#include <fiberio/io/detail/io_buffer.h>
#include <fiberio/io/process.h>
#include <fiberio/io/readiness.h>
#include <fiberio/runtime/this_fiber.h>
#include <fiberio/sync/select.h>

#include "base/status.h"
#include "io/sigpipe.h"
#include "process/launch.h"

namespace fiberio {
namespace detail {
namespace {

// The caller's end of one of the child's pipes, for as long as there is a use for it.
class PipeEnd {
 public:
  explicit PipeEnd(UniqueFd fd) {
    if (fd) descriptor_.emplace(std::move(fd));
  }

  [[nodiscard]] bool is_open() const { return descriptor_.has_value(); }
  [[nodiscard]] int fd() const { return descriptor_ ? descriptor_->fd() : -1; }
  void close() { descriptor_.reset(); }

 private:
  std::optional<Descriptor> descriptor_;
};

bool is_passing(IoResult result) { return result.would_block() || result.error == EINTR; }

class ChildInput : public PipeEnd {
 public:
  ChildInput(UniqueFd fd, std::string_view data, const std::string& child)
      : PipeEnd(std::move(fd)), rest_(data), child_(child) {}

  // Writes what fits. It closes the pipe after the last byte, or once the child has closed its end.
  absl::Status write_some() {
    if (!is_open()) return absl::OkStatus();
    const IoResult result =
        without_sigpipe(rest_.size(), [&] { return libc.write(fd(), rest_.data(), rest_.size()); });
    rest_.remove_prefix(result.value);
    if (rest_.empty() || result.error == EPIPE) close();
    if (!is_open() || is_passing(result)) return absl::OkStatus();
    return to_status(result, [&] { return "write to " + child_; });
  }

 private:
  std::string_view rest_;
  const std::string& child_;
};

class ChildOutput : public PipeEnd {
 public:
  ChildOutput(UniqueFd fd, const char* name, const std::string& child, std::size_t limit)
      : PipeEnd(std::move(fd)), name_(name), child_(child), limit_(limit) {}

  // Makes one read, and closes the pipe at its end.
  absl::Status read_some() {
    constexpr std::size_t kReadBytes = std::size_t{64} * 1024;
    if (!is_open()) return absl::OkStatus();
    const IoBuffer buffer(kReadBytes);
    const IoResult result = IoResult::from_syscall(libc.read(fd(), buffer.data(), kReadBytes));
    if (is_passing(result)) return absl::OkStatus();
    if (!result.ok()) return to_status(result, "read from " + child_);
    if (result.value == 0) close();
    return append({buffer.data(), result.value});
  }

  // Reads what the pipe holds now. That is all that a child which has ended wrote, and it is
  // bounded even if a grandchild writes on.
  absl::Status read_what_is_left() {
    int held = 0;
    if (is_open() && ioctl(fd(), FIONREAD, &held) != 0) {
      return errno_status(last_error(), "read from " + child_);
    }
    for (const std::size_t end = text_.size() + held; text_.size() < end;) {
      const std::size_t before = text_.size();
      if (absl::Status read = read_some(); !read.ok() || text_.size() == before) return read;
    }
    return absl::OkStatus();
  }

  std::string take() { return std::move(text_); }

 private:
  // The capacities are the limit, a quarter of it, a sixteenth and so on. So none exceeds the
  // limit, and nor do the two copies of the text that exist while it moves.
  absl::Status append(std::string_view bytes) {
    const std::size_t size = text_.size() + bytes.size();
    if (size > limit_) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "run ", child_, ": its ", name_, " exceeds max_output, which is ", limit_, " bytes"));
    }
    if (size > text_.capacity()) {
      std::size_t capacity = limit_;
      while (capacity / 4 >= size) capacity /= 4;
      text_.reserve(capacity);
    }
    text_.append(bytes);
    return absl::OkStatus();
  }

  const char* const name_;
  const std::string& child_;
  const std::size_t limit_;
  std::string text_;
};

absl::StatusOr<ProcessResult> communicate(Launched& launched, const RunProcessOptions& options) {
  Child& child = *launched.child;
  const std::string& name = child.name();
  ChildInput in(std::move(launched.pipes[0]), options.input, name);
  ChildOutput out(std::move(launched.pipes[1]), "standard output", name, options.max_output);
  ChildOutput err(std::move(launched.pipes[2]), "standard error", name, options.max_output);
  // This comes before the pipes close, or the child could act on half of its input.
  const absl::Cleanup stop = [&] { child.kill_and_reap(); };

  absl::Status status = in.write_some();
  bool has_ended = false;
  while (status.ok() && (in.is_open() || out.is_open() || err.is_open())) {
    if (has_ended && !(options.wait_for_eof && (out.is_open() || err.is_open()))) break;
    const absl::StatusOr<std::size_t> chosen =
        select(on_writable(in.fd(), [&] { status = in.write_some(); }).when(in.is_open()),
               on_readable(out.fd(), [&] { status = out.read_some(); }).when(out.is_open()),
               on_readable(err.fd(), [&] { status = err.read_some(); }).when(err.is_open()),
               on_readable(child.ended_fd(), [&] { has_ended = true; }).when(!has_ended));
    status.Update(chosen.status());
    this_fiber::maybe_yield();
  }
  if (status.ok()) status = out.read_what_is_left();
  if (status.ok()) status = err.read_what_is_left();
  if (!status.ok()) return status;
  const absl::StatusOr<ProcessExit> exit = child.wait();
  if (!exit.ok()) return exit.status();
  return ProcessResult{
      .exit_code = exit->exit_code, .out = out.take(), .err = err.take(), .signal = exit->signal};
}

}  // namespace
}  // namespace detail

absl::StatusOr<ProcessResult> run_process(const std::vector<std::string>& argv,
                                          const RunProcessOptions& options) {
  absl::StatusOr<detail::Launched> launched =
      detail::launch_child(argv, {.in = options.input.empty() ? Stdio::null : Stdio::pipe,
                                  .out = Stdio::pipe,
                                  .err = Stdio::pipe,
                                  .environment = options.environment,
                                  .inherit_environment = options.inherit_environment,
                                  .directory = options.directory});
  if (!launched.ok()) return launched.status();
  absl::StatusOr<ProcessResult> result = detail::communicate(*launched, options);
  if (result.ok()) return result;
  return detail::reworded(result.status(), [&] { return "run " + launched->child->name(); });
}

}  // namespace fiberio
