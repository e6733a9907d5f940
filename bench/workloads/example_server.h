#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "program/fresh_process.h"
#include "support/posix.h"
#include "workloads/subject.h"

namespace fiberio::bench {

inline constexpr std::chrono::minutes kLongestLoad{2};

// An example server as a process of its own, so that its memory and CPU are its alone.
struct ExampleServer {
  explicit ExampleServer(const std::string& name, std::vector<std::string> flags = {},
                         Backend backend = chosen_backend())
      : process(start_program(command(name, std::move(flags), backend), Role::measured)) {}

  static std::vector<std::string> command(const std::string& name, std::vector<std::string> words,
                                          Backend backend) {
    words.insert(words.begin(), {EXAMPLES_FOLDER "/" + name, std::string("--listen=") + kAnyPort,
                                 "--workers=1", "--backend=" + name_of(backend)});
    return words;
  }

  // A field of its status under /proc, such as "VmRSS:".
  [[nodiscard]] std::int64_t bytes(const std::string& field) const {
    return bytes_in("/proc/" + std::to_string(process.pid()) + "/status", field);
  }

  ChildProcess process;
  const Address address = require_ok(Address::parse(process.await_line_with("listening on ")));
};

}  // namespace fiberio::bench
