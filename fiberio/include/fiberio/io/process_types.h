#pragma once

// The options and results of run_process and Process, which are in <fiberio/io/process.h>.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace fiberio {

// Variables to set for a child, by name. One that is std::nullopt is removed.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

struct RunProcessOptions {
  std::string input = {};  // The child reads this, and then the end. It need not read it all.
  EnvironmentChanges environment = {};
  bool inherit_environment = true;  // Otherwise the changes apply to an empty environment.
  // Empty for the caller's. A relative path to the program starts from here.
  std::string directory = {};
  std::size_t max_output = std::size_t{16} << 20;  // The most bytes in each of the two outputs.
  // Also waits until the child's own children have closed the outputs, which a daemon never does.
  bool wait_for_eof = false;
};

struct ProcessResult {
  int exit_code = 0;  // -1 if a signal ended the child.
  std::string out;
  std::string err;
  int signal = 0;  // The signal that ended the child, or 0.
};

// Where one of a child's standard descriptors leads: to a stream of its Process, to the caller's
// own descriptor of that number, or to /dev/null.
enum class Stdio : std::uint8_t { pipe, inherit, null };

struct ProcessOptions {
  Stdio in = Stdio::pipe;
  Stdio out = Stdio::pipe;
  Stdio err = Stdio::inherit;  // A pipe that nobody reads would stop the child once it is full.
  // These are as in RunProcessOptions.
  EnvironmentChanges environment = {};
  bool inherit_environment = true;
  std::string directory = {};
};

struct ProcessExit {
  int exit_code = 0;  // -1 if a signal ended the child.
  int signal = 0;     // The signal that ended the child, or 0.
};

}  // namespace fiberio
