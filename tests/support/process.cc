#include "support/process.h"

#include <dirent.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <gtest/gtest.h>

#include <fiberio/runtime/this_fiber.h>
#include <fiberio/runtime/timeout.h>

#include "base/simulation.h"

namespace fiberio::test {
namespace {

// The numbered entries of a folder, and the descriptor that listed them.
std::pair<std::set<int>, int> list_numbers(const char* path) {
  DIR* folder = opendir(path);
  if (folder == nullptr) throw std::system_error(errno, std::generic_category(), path);
  const absl::Cleanup close_folder = [folder] { closedir(folder); };
  std::set<int> numbers;
  while (const dirent* entry = readdir(folder)) {  // NOLINT(concurrency-mt-unsafe): its own stream.
    if (entry->d_name[0] != '.') numbers.insert(std::stoi(entry->d_name));
  }
  return {numbers, dirfd(folder)};
}

// One reading of a thread's status file. It is empty if the thread has gone.
class ThreadStatus {
 public:
  explicit ThreadStatus(pid_t thread) {
    std::ifstream file("/proc/self/task/" + std::to_string(thread) + "/status");
    std::getline(file, text_, '\0');
  }

  [[nodiscard]] bool asleep() const { return text_.find("\nState:\tS") != std::string::npos; }

  [[nodiscard]] bool is_monitor() const { return text_.starts_with("Name:\tfiberio-monitor"); }

  [[nodiscard]] std::int64_t number(std::string_view field) const {
    const std::string key = "\n" + std::string(field) + ":";
    const std::size_t at = text_.find(key);
    return at == std::string::npos ? -1 : std::stoll(text_.substr(at + key.size(), 32));
  }

  [[nodiscard]] std::int64_t switches() const {
    if (text_.empty()) return -1;
    return number("voluntary_ctxt_switches") + number("nonvoluntary_ctxt_switches");
  }

 private:
  std::string text_;
};

// Each other thread's count of switches, if all of them are asleep. A monitor has none, since it
// ticks for as long as a worker is stuck.
std::optional<std::map<pid_t, std::int64_t>> sleepers() {
  std::map<pid_t, std::int64_t> switches;
  for (const pid_t thread : threads()) {
    if (thread == gettid()) continue;
    const ThreadStatus status(thread);
    if (!status.asleep()) return std::nullopt;
    if (!status.is_monitor()) switches[thread] = status.switches();
  }
  return switches;
}

// Virtual time passes only while every fiber waits.
void pass_virtual_time() {
  const Shield shield;
  EXPECT_TRUE(this_fiber::sleep_for(std::chrono::milliseconds(100)).ok());
}

}  // namespace

std::set<int> open_descriptors() {
  auto [descriptors, own] = list_numbers("/proc/self/fd");
  descriptors.erase(own);
  return descriptors;
}

std::set<pid_t> threads() { return list_numbers("/proc/self/task").first; }

std::int64_t context_switches(pid_t thread) { return ThreadStatus(thread).switches(); }

std::int64_t memory_bytes(std::string_view field) {
  return ThreadStatus(gettid()).number(field) * 1024;
}

bool is_simulated() { return detail::simulation != nullptr; }

// One pass could miss a thread that woke one already seen and then fell asleep. If two passes
// agree, nobody ran between them.
void settle() {
  if (is_simulated()) return pass_virtual_time();
  const bool settled = eventually([] {
    const auto first = sleepers();
    return first.has_value() && first == sleepers();
  });
  EXPECT_TRUE(settled) << "some thread never went to sleep";
}

int status_at_end_of(pid_t child) {
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

pid_t start_child(const std::function<void()>& body) {
  std::fflush(nullptr);  // Or the child could print it again.
  const pid_t child = fork();
  if (child != 0) return child;
  body();
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

bool eventually(const std::function<bool()>& condition) {
  const auto give_up = now() + std::chrono::seconds(30);
  while (!condition()) {
    if (now() > give_up) return false;
    is_simulated() ? pass_virtual_time()
                   : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace fiberio::test
