#include "process/command.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace fiberio::detail {
namespace {

bool holds_nul(const std::string& text) { return text.find('\0') != std::string::npos; }

// Says what is wrong, or returns nothing. It shows no argument or value, which may be a secret.
std::string find_fault(const std::vector<std::string>& argv, const ProcessOptions& options) {
  for (std::size_t i = 0; i < argv.size(); ++i) {
    if (holds_nul(argv[i])) return absl::StrCat("argv[", i, "] holds a NUL");
  }
  for (const auto& [name, value] : options.environment) {
    if (name.empty() || holds_nul(name) || name.find('=') != std::string::npos) {
      return quoted_name(name) + " cannot be the name of a variable";
    }
    if (value && holds_nul(*value)) return "the variable " + quoted_name(name) + " holds a NUL";
  }
  return holds_nul(options.directory) ? "the directory holds a NUL" : "";
}

// These are the places that execvp would try.
std::vector<std::string> paths_for(const std::string& program) {
  if (program.find('/') != std::string::npos) return {program};
  const char* search_path = std::getenv("PATH");
  std::vector<std::string> paths =
      absl::StrSplit(search_path != nullptr ? search_path : "/bin:/usr/bin", ':');
  for (std::string& path : paths) path.append(path.empty() ? "./" : "/").append(program);
  return paths;
}

void end_list_with(const std::vector<std::string>& texts, std::vector<const char*>& list) {
  for (const std::string& text : texts) list.push_back(text.c_str());
  list.push_back(nullptr);
}

}  // namespace

std::string quoted_name(const std::string& text) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text), "\"");
}

absl::Status Command::check(const std::vector<std::string>& argv, const ProcessOptions& options) {
  if (argv.empty()) return absl::InvalidArgumentError("run a program: argv is empty");
  if (argv[0].empty()) return absl::InvalidArgumentError("run a program: argv[0] is empty");
  const std::string fault = find_fault(argv, options);
  if (fault.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("run ", quoted_name(argv[0]), ": ", fault));
}

Command::Command(const std::vector<std::string>& argv, const ProcessOptions& options)
    : directory(options.directory.empty() ? nullptr : options.directory.c_str()),
      own_paths_(paths_for(argv[0])) {
  end_list_with(own_paths_, paths);
  end_list_with(argv, arguments);

  const EnvironmentChanges& changes = options.environment;
  if (options.inherit_environment && environ != nullptr) {
    for (char** each = environ; *each != nullptr; ++each) {
      if (changes.empty() || !changes.contains(std::string(*each, std::strcspn(*each, "=")))) {
        variables.push_back(*each);
      }
    }
  }
  for (const auto& [name, value] : changes) {
    if (value) own_variables_.push_back(absl::StrCat(name, "=", *value));
  }
  end_list_with(own_variables_, variables);
}

}  // namespace fiberio::detail
