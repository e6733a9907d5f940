// run_process beside posix_spawn, poll and waitpid on a plain thread.

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fiberio/fiberio.h>

#include "support/posix.h"
#include "workloads/call_driver.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

// So many children run at once, and each must write its input back.
struct ChildWork {
  const char* program;
  std::size_t input_bytes;
  int at_once;
};

// A child with a pipe for each of its standard descriptors.
struct BareChild {
  BareChild(const char* program, std::string_view input) : unsent(input) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    std::array<std::optional<UniqueFd>, 3> childs;
    for (int number = 0; number < 3; ++number) {
      std::array<int, 2> ends = {};
      checked(pipe2(ends.data(), O_CLOEXEC), "pipe2");
      pipes[number].emplace(ends[number == 0 ? 1 : 0]);
      childs[number].emplace(ends[number == 0 ? 0 : 1]);
      posix_spawn_file_actions_adddup2(&actions, childs[number]->get(), number);
    }
    checked(fcntl(pipes[0]->get(), F_SETFL, O_NONBLOCK), "fcntl");
    std::array<char*, 2> argv = {const_cast<char*>(program), nullptr};
    require(posix_spawnp(&pid, program, &actions, nullptr, argv.data(), environ) == 0,
            "posix_spawnp failed");
    posix_spawn_file_actions_destroy(&actions);
    if (unsent.empty()) pipes[0].reset();
  }

  // The pipe of that number is ready.
  void serve(std::size_t number, std::string& buffer) {
    const int fd = pipes[number]->get();
    if (number == 0) {
      unsent.remove_prefix(checked(write(fd, unsent.data(), unsent.size()), "write"));
      if (unsent.empty()) pipes[0].reset();
      return;
    }
    const auto size = checked(read(fd, buffer.data(), buffer.size()), "read");
    output.append(buffer, 0, size);
    if (size == 0) pipes[number].reset();
  }

  pid_t pid = -1;
  std::array<std::optional<UniqueFd>, 3> pipes;
  std::string_view unsent;
  std::string output;
};

void run_bare_children(const ChildWork& work, const RunProcessOptions& options) {
  std::vector<BareChild> children;
  children.reserve(work.at_once);
  for (int i = 0; i < work.at_once; ++i) children.emplace_back(work.program, options.input);
  std::string buffer(std::size_t{64} * 1024, '\0');
  std::vector<pollfd> polled(3 * children.size());
  for (;;) {
    bool is_any_open = false;
    for (std::size_t i = 0; i < polled.size(); ++i) {
      const short events = i % 3 == 0 ? POLLOUT : POLLIN;
      const std::optional<UniqueFd>& pipe = children[i / 3].pipes[i % 3];
      polled[i] = {.fd = pipe ? pipe->get() : -1, .events = events, .revents = 0};
      is_any_open |= polled[i].fd >= 0;
    }
    if (!is_any_open) break;
    checked(poll(polled.data(), polled.size(), -1), "poll");
    for (std::size_t i = 0; i < polled.size(); ++i) {
      if (polled[i].revents != 0) children[i / 3].serve(i % 3, buffer);
    }
  }
  for (const BareChild& child : children) {
    int status = -1;
    checked(waitpid(child.pid, &status, 0), "waitpid");
    require(status == 0 && child.output == options.input, "a child failed");
  }
}

void run_children_on_fibers(const ChildWork& work, const RunProcessOptions& options) {
  std::vector<Fiber<>> fibers;
  fibers.reserve(work.at_once);
  for (int i = 0; i < work.at_once; ++i) {
    fibers.push_back(spawn([&] {
      const ProcessResult result = require_ok(run_process({work.program}, options));
      require(result.exit_code == 0 && result.out == options.input, "a child failed");
    }));
  }
  for (Fiber<>& fiber : fibers) fiber.join();
}

Workload running(const std::string& name, const char* label, std::int64_t count, ChildWork work) {
  const auto driver = [work](void (*run)(const ChildWork&, const RunProcessOptions&)) {
    return CallDriver{[=](std::int64_t total) {
      const RunProcessOptions options = {.input = std::string(work.input_bytes, 'x'),
                                         .max_output = std::size_t{1} << 30};
      return wall_time_each(total, [&] {
        for (std::int64_t done = 0; done < total; done += work.at_once) run(work, options);
      });
    }};
  };
  Workload workload = call_row("run_process/" + name, label, count, driver(run_children_on_fibers),
                               BareThread::kName, driver(run_bare_children));
  workload.rows.front().target = times(1.25, BareThread::kName);
  return workload;
}

}  // namespace

std::vector<Workload> process_calls() {
  return {running("true", "run_process, true", 200, {"true", 0, 1}),
          running("cat", "run_process, 64 MB through cat", 2, {"cat", 64'000'000, 1}),
          running("crowd", "run_process, 100 at once", 200, {"cat", 64, 100})};
}

}  // namespace fiberio::bench
