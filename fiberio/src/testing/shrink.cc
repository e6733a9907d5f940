#include "testing/shrink.h"

#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/ascii.h>

namespace fiberio::detail {
namespace {

constexpr int kMostRuns = 1000;
constexpr std::int64_t kMostSteps = 10'000'000;

// Two failures are the same if this is: their code, and their first line without its numbers.
std::pair<absl::StatusCode, std::string> gist_of(const absl::Status& failure) {
  std::string line(failure.message().substr(0, failure.message().find('\n')));
  std::erase_if(line, absl::ascii_isdigit);
  return {failure.code(), std::move(line)};
}

class Shrinker {
 public:
  Shrinker(std::uint64_t seed, const testing::Options& options, Simulator::Body body,
           Simulator::Report failed)
      : seed_(seed), options_(options), body_(body), best_(std::move(failed)) {}

  Simulator::Report run() && {
    for (std::size_t before = SIZE_MAX; best_.faults.size() < before;) {
      before = best_.faults.size();
      drop_kinds();
      for (std::size_t count = best_.faults.size() / 2; count > 1; count /= 2) drop_runs_of(count);
      drop_runs_of(1);
    }
    return std::move(best_);
  }

 private:
  // The network's small faults come first: they are many, and seldom matter.
  void drop_kinds() {
    for (int kind = static_cast<int>(Fault::Kind::count) - 1; kind >= 0; --kind) {
      FaultList rest = best_.faults;
      const auto is_of_kind = [kind](Fault fault) { return static_cast<int>(fault.kind) == kind; };
      if (std::erase_if(rest, is_of_kind) > 0) try_with(rest);
    }
  }

  void drop_runs_of(std::size_t count) {
    for (std::size_t start = 0; start < best_.faults.size() && has_budget();) {
      FaultList rest = best_.faults;
      rest.erase(rest.begin() + start, rest.begin() + std::min(start + count, rest.size()));
      if (!try_with(rest)) start += count;
    }
  }

  [[nodiscard]] bool has_budget() const { return runs_ < kMostRuns && steps_ < kMostSteps; }

  bool try_with(const FaultList& faults) {
    if (!has_budget()) return false;
    if (simulator_ == nullptr) simulator_ = Simulator::create(options_);
    Simulator::Report report = simulator_->run(seed_, body_, &faults);
    ++runs_;
    steps_ += report.steps;
    if (report.status.ok()) return false;
    simulator_.reset();
    if (report.has_leaked) runs_ = kMostRuns;
    if (gist_of(report.status) != gist_of(best_.status)) return false;
    best_ = std::move(report);
    return true;
  }

  const std::uint64_t seed_;
  const testing::Options& options_;
  const Simulator::Body body_;
  Simulator::Report best_;
  Simulator::Pointer simulator_;
  int runs_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace

Simulator::Report shrink(std::uint64_t seed, const testing::Options& options, Simulator::Body body,
                         Simulator::Report failed) {
  return Shrinker(seed, options, body, std::move(failed)).run();
}

}  // namespace fiberio::detail
