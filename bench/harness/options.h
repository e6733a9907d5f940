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
  int parked;
  bool breadth_first;
  std::vector<std::string> peer_programs;
  std::string out_folder;
  std::string child;                      // The run that a parent process asks this one for.
  std::vector<std::string> command_line;  // As given, for starting such a child.
};

// Also hands Google Benchmark its flags. Exits after --help, and on a bad flag, saying why.
Options parse_options(int argc, char** argv);

// What --backend named. Every runtime uses it, except in rows that name their own.
Backend chosen_backend();
// Whether such rows also have a column for the default policy on io_uring.
bool uses_both_backends();

inline std::string name_of(Backend backend) {
  return backend == Backend::epoll ? "epoll" : "io_uring";
}

}  // namespace fiberio::bench
