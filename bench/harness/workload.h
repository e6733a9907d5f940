#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>

namespace fiberio::bench {

using Clock = std::chrono::steady_clock;

// What one run measured, by name. Every run reports kTime.
using Figures = std::map<std::string, double>;
inline constexpr const char* kTime = "ns_per_operation";

inline double nanoseconds_each(std::chrono::nanoseconds total, std::int64_t operations) {
  return static_cast<double>(total.count()) / static_cast<double>(operations);
}

enum class Side : std::uint8_t {
  fiberio,
  peer,       // Another runtime.
  yardstick,  // A floor, or fiberio at some simpler work.
};

// A column of the table: a policy, a peer or a floor.
struct Contender {
  std::string name;
  // Sets up, does the work and cleans up. An exception fails this run alone.
  std::function<Figures(std::int64_t operations)> measure;
  Side side = Side::yardstick;
};

inline constexpr const char* kDefaultPolicy = "sticky";
// In place of a contender's name: the peer whose median is lowest.
inline constexpr const char* kBestPeer = "best";

// A limit on the figure of each of some policies.
struct Target {
  double at_most = 0;
  std::optional<std::string> times = std::nullopt;  // Whose figure it multiplies, if anyone's.
  // With braces, g++ 12 crashes where a template makes a Target.
  std::vector<std::string> policies = std::vector<std::string>(1, kDefaultPolicy);
  std::optional<std::string> above = std::nullopt;  // Whose figure it is added to, if anyone's.
};

inline Target times(double factor, const char* reference) {
  return {.at_most = factor, .times = reference};
}

struct Row {
  std::string label;
  std::string figure;
  std::string unit;
  std::optional<Target> target = std::nullopt;
};

inline Row time_row(std::string label, std::optional<Target> target = std::nullopt) {
  return {std::move(label), kTime, "ns", std::move(target)};
}

// run_program starts the processes.
enum class Runs : std::uint8_t {
  in_this_process,
  in_fresh_processes,
  // For sizes: a fresh process has no freed memory to reuse, and slow phases do not change them.
  once_in_a_fresh_process,
};

// One piece of work, who does it, and the rows that it fills.
struct Workload {
  std::string name;
  std::int64_t operations = 0;  // In each run.
  std::vector<Contender> contenders;
  std::vector<Row> rows;
  Runs runs = Runs::in_this_process;
  std::optional<int> most_rounds = std::nullopt;  // For long runs.
};

// A name goes into filters, table cells and file formats as it is.
inline bool is_plain_name(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

inline std::string run_name(const Workload& workload, const Contender& contender) {
  return workload.name + "/" + contender.name;
}

}  // namespace fiberio::bench
