#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "posix.h"

namespace fiberio::test {

inline constexpr const char* kAnyPort = "--listen=127.0.0.1:0";

struct ChildOptions {
  // SIGALRM ends the child after this long, since some clients never end if their server dies.
  // Zero means no limit.
  std::chrono::seconds time_limit{100};
  bool capture_stderr = true;                 // Otherwise the child shares this process's stderr.
  std::function<void()> before_exec = [] {};  // Runs in the child.
};

// A program that a test or a benchmark runs, and whose output it reads. The program is killed when
// this object or the thread that made it ends.
class ChildProcess {
 public:
  struct Outcome {
    int status;       // As a shell gives it: the exit code, or 128 plus the signal.
    std::string out;  // What has not been read already.
    std::string err;
  };

  explicit ChildProcess(const std::string& example, std::vector<std::string> arguments = {});
  // Starts any program instead. One without a slash in its name is looked up on the PATH.
  static ChildProcess installed(std::vector<std::string> command, const ChildOptions& options = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Waits for a server's first line and returns its HOST:PORT. Throws if the line is anything else.
  std::string read_address();
  std::string read_line();
  std::string read_error_line();
  // These read up to a line that has the text, and return the rest of that line. They throw if the
  // program ends first.
  std::string await_line_with(std::string_view text) { return await(out_, text); }
  std::string await_error_line_with(std::string_view text) { return await(err_, text); }

  // Waits for the end.
  Outcome wait();
  // Waits for the end, and returns the unread stdout. Throws unless the program succeeded.
  std::string finish();
  // Sends the signal, and waits for the end.
  Outcome terminate(int signal = SIGTERM);

 private:
  ChildProcess(std::in_place_t, std::vector<std::string> command, const ChildOptions& options);

  std::string await(const OwnedFd& pipe, std::string_view text);

  std::string name_;
  pid_t pid_ = -1;
  OwnedFd out_;
  OwnedFd err_;
};

}  // namespace fiberio::test
