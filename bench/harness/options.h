#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <fiberio/runtime/backend.h>

namespace fiberio::bench {

enum class Format : std::uint8_t { table, json };

struct Options {
  Format format;
  int rounds;
  std::vector<std::string> arguments;     // The words that are not flags.
  std::vector<std::string> command_line;  // As given, for starting this program again.
};

// Also hands Google Benchmark its flags. Exits after --help, which starts with `usage`, and on a
// bad flag, saying why.
Options parse_options(int argc, char** argv, const std::string& usage);

// For a program that takes only flags: exits if it was given anything else.
void refuse_arguments(const Options& options);

// What --backend named. Every runtime uses it, except in rows that name their own.
Backend chosen_backend();
// Whether such rows also have a column for the default policy on io_uring.
bool uses_both_backends();

inline std::string name_of(Backend backend) {
  return backend == Backend::epoll ? "epoll" : "io_uring";
}

}  // namespace fiberio::bench
