#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <fiberio/io/process_types.h>

namespace fiberio::detail {

// What to run, in the form that execve takes. Each list ends with a null pointer. It points into
// what it was made from, and into the caller's environment.
class Command {
 public:
  // Returns kInvalidArgument, naming the culprit, for what execve cannot be given.
  static absl::Status check(const std::vector<std::string>& argv, const ProcessOptions& options);

  // The arguments must have passed the check.
  Command(const std::vector<std::string>& argv, const ProcessOptions& options);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  std::vector<const char*> paths;  // Where the program may be, in the order to try.
  std::vector<const char*> arguments;
  std::vector<const char*> variables;
  const char* directory;  // Null for the caller's.

 private:
  std::vector<std::string> own_paths_;
  std::vector<std::string> own_variables_;
};

// Returns the text in quotes, with unprintable bytes escaped, for an error's message.
std::string quoted_name(const std::string& text);

}  // namespace fiberio::detail
