#include "child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <string_view>

namespace fiberio::test {
namespace {

// Returns the end for writing.
OwnedFd open_pipe(OwnedFd& reading_end) {
  int ends[2];
  checked(pipe2(ends, O_CLOEXEC), "pipe2");
  reading_end = OwnedFd(ends[0]);
  return OwnedFd(ends[1]);
}

// A byte at a time, so that whatever follows stays in the pipe.
std::string read_until(const OwnedFd& pipe, char delimiter) {
  std::string text;
  for (char byte = 0; checked(read(pipe.get(), &byte, 1), "read") == 1 && byte != delimiter;) {
    text += byte;
  }
  return text;
}

std::vector<std::string> command_for(const std::string& example, std::vector<std::string> words) {
  words.insert(words.begin(), EXAMPLES_FOLDER "/" + example);
  return words;
}

}  // namespace

ChildProcess::ChildProcess(const std::string& example, std::vector<std::string> arguments)
    : ChildProcess(std::in_place, command_for(example, std::move(arguments)), {}) {}

ChildProcess ChildProcess::installed(std::vector<std::string> command,
                                     const ChildOptions& options) {
  return {std::in_place, std::move(command), options};
}

ChildProcess::ChildProcess(std::in_place_t, std::vector<std::string> command,
                           const ChildOptions& options)
    : name_(command.front()) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);

  const OwnedFd out = open_pipe(out_);
  const OwnedFd err = open_pipe(err_);
  pid_ = checked(fork(), "fork");
  if (pid_ != 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A parent that crashes runs no destructor.
  alarm(static_cast<unsigned>(options.time_limit.count()));
  options.before_exec();
  dup2(out.get(), STDOUT_FILENO);
  if (options.capture_stderr) dup2(err.get(), STDERR_FILENO);
  execvp(argv[0], argv.data());
  std::perror(argv[0]);
  _exit(127);
}

ChildProcess::~ChildProcess() {
  if (pid_ < 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string ChildProcess::read_address() {
  constexpr std::string_view kPrefix = "listening on ";
  const std::string line = read_line();
  if (line.starts_with(kPrefix)) return line.substr(kPrefix.size());
  throw std::runtime_error("the first line is '" + line + "', and stderr has: " + terminate().err);
}

std::string ChildProcess::read_line() { return read_until(out_, '\n'); }

std::string ChildProcess::read_error_line() { return read_until(err_, '\n'); }

std::string ChildProcess::await(const OwnedFd& pipe, std::string_view text) {
  std::string seen;
  for (char byte = 0; checked(read(pipe.get(), &byte, 1), "read") == 1;) {
    seen += byte;
    const std::size_t at = byte == '\n' ? seen.find(text) : std::string::npos;
    if (at != std::string::npos) return seen.substr(0, seen.size() - 1).substr(at + text.size());
  }
  throw std::runtime_error(name_ + " ended before '" + std::string(text) + "':\n" + seen +
                           wait().err);
}

ChildProcess::Outcome ChildProcess::wait() {
  // A sanitizer's report can fill a pipe, which these programs' own output does not.
  std::string err = read_until(err_, '\0');
  std::string out = read_until(out_, '\0');
  int status = 0;
  checked(waitpid(std::exchange(pid_, -1), &status, 0), "waitpid");
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = std::move(out),
          .err = std::move(err)};
}

std::string ChildProcess::finish() {
  const auto [status, out, err] = wait();
  if (status == 0) return out;
  const std::string said = out + err;
  throw std::runtime_error(name_ + " ended with status " + std::to_string(status) + ": " +
                           (said.empty() ? "see stderr" : said));
}

ChildProcess::Outcome ChildProcess::terminate(int signal) {
  if (pid_ < 0) throw std::logic_error("the child has ended already");
  checked(kill(pid_, signal), "kill");
  return wait();
}

}  // namespace fiberio::test
