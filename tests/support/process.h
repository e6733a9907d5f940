#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <set>
#include <string_view>

// What /proc says about this process, and its children.
namespace fiberio::test {

std::set<int> open_descriptors();
std::set<pid_t> threads();

// How often the thread has left a processor; -1 if it is gone.
std::int64_t context_switches(pid_t thread);

// A field of /proc/self/status that is given in kB, such as "VmRSS".
std::int64_t memory_bytes(std::string_view field);

// Whether the caller is inside simulate or explore.
bool is_simulated();

// Returns once every other thread of the process is asleep in the kernel. Each fiber that has been
// spawned or woken has then finished, parked or got stuck. Call it from a plain thread, or in
// a simulation, where it also gives packets the time to arrive.
void settle();

// Waits for a child process, and returns its status as waitpid gives it.
int status_at_end_of(pid_t child);

// Runs `body` in a forked child, which exits with 0 unless an expectation has failed.
pid_t start_child(const std::function<void()>& body);

// Polls a condition that no event announces. False if it stays false for half a minute.
[[nodiscard]] bool eventually(const std::function<bool()>& condition);

}  // namespace fiberio::test
