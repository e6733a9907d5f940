#pragma once

// What the comparison asks of a peer program. bench/README.md has the protocol.

#include <chrono>
#include <cstdint>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "support/require.h"

namespace fiberio::bench {

inline constexpr const char* kListening = "listening on ";

// Under the works "uneven" and "heavy", a request whose eighth byte is 0xff is answered after this
// much computing.
inline constexpr std::chrono::milliseconds kUnevenWork{1};
inline constexpr std::chrono::milliseconds kHeavyWork{50};
inline constexpr std::int64_t kHeavyWord = -1;
inline bool is_heavy(std::span<const char> request) {
  return request.size() >= 8 && request[7] == '\xff';
}

struct Job {
  std::string contender = {};
  std::string work;
  int workers = 1;
  int size = 0;  // Fibers, pending timers or connections.
  std::int64_t operations = 0;

  static Job from(std::span<char* const> words) {
    require(words.size() == 5, "a job is CONTENDER WORK WORKERS SIZE OPERATIONS");
    return {words[0], words[1], std::stoi(words[2]), std::stoi(words[3]), std::stoll(words[4])};
  }

  [[nodiscard]] std::vector<std::string> after(std::vector<std::string> command) const {
    command.insert(command.end(), {contender, work, std::to_string(workers), std::to_string(size),
                                   std::to_string(operations)});
    return command;
  }
};

inline void announce_port(int port) { std::cout << kListening << port << '\n' << std::flush; }

}  // namespace fiberio::bench
