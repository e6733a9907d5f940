#pragma once

#include <span>
#include <string>
#include <vector>

#include "harness/workload.h"
#include "peers/job.h"
#include "program/fresh_process.h"

namespace fiberio::bench {

// A contender that is a process: what to run, less the job.
struct Program {
  std::string contender;
  std::vector<std::string> command;
  Side side = Side::peer;

  // Pinned as the measured thread, if it has one worker.
  [[nodiscard]] ChildProcess start(Job job) const;
};

// The peers that are programs of their own, and the work that each says it can do.
class PeerPrograms {
 public:
  // Asks each for its list. Throws if one fails, or if the list makes no sense.
  explicit PeerPrograms(std::span<const std::string> paths);

  [[nodiscard]] std::vector<Program> able_to(const Job& job) const;

  // Adds each that can do the job as a contender.
  [[nodiscard]] Workload join(Workload workload, const Job& job) const;

 private:
  struct Offer {
    Program program;
    bool any_workers;
    std::vector<std::string> works;
  };

  void add(const std::string& path, const std::string& line);

  std::vector<Offer> offers_;
};

}  // namespace fiberio::bench
