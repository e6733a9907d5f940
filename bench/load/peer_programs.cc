#include "load/peer_programs.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_split.h>

namespace fiberio::bench {
namespace {

constexpr std::chrono::minutes kLongestJob{1};

}  // namespace

ChildProcess Program::start(Job job) const {
  job.contender = contender;
  const auto role = job.workers == 1 ? std::optional(Role::measured) : std::nullopt;
  return start_program(job.after(command), role, kLongestJob);
}

PeerPrograms::PeerPrograms(std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    const std::vector<std::string> lines =
        absl::StrSplit(start_program({path, "list"}, std::nullopt, kLongestJob).finish(), '\n',
                       absl::SkipWhitespace());
    if (lines.empty()) throw std::runtime_error(path + " lists no work");
    for (const std::string& line : lines) add(path, line);
  }
}

void PeerPrograms::add(const std::string& path, const std::string& line) {
  const std::vector<std::string> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  if (words.size() < 3 || !is_plain_name(words[0]) || (words[1] != "1" && words[1] != "any")) {
    throw std::runtime_error(path + " lists \"" + line + "\", not NAME 1|any WORK...");
  }
  offers_.push_back({.program = {.contender = words[0], .command = {path}},
                     .any_workers = words[1] == "any",
                     .works = {words.begin() + 2, words.end()}});
}

std::vector<Program> PeerPrograms::able_to(const Job& job) const {
  std::vector<Program> programs;
  for (const auto& [program, any_workers, works] : offers_) {
    if ((job.workers == 1 || any_workers) && std::ranges::count(works, job.work) > 0) {
      programs.push_back(program);
    }
  }
  return programs;
}

Workload PeerPrograms::join(Workload workload, const Job& job) const {
  for (const Program& program : able_to(job)) {
    const auto measure = [program, job](std::int64_t operations) {
      Job sized = job;
      if (sized.operations == 0) sized.operations = operations;
      return parse_figures(program.start(sized).finish());
    };
    workload.contenders.push_back({program.contender, measure, Side::peer});
  }
  return workload;
}

}  // namespace fiberio::bench
