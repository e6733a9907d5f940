#include "harness/schedule.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <benchmark/benchmark.h>

namespace fiberio::bench {
namespace {

// Keeps Google Benchmark's JSON instead of printing it. A list of names is still printed, since the
// library reports no context before one.
class JsonRecorder : public benchmark::JSONReporter {
 public:
  bool ReportContext(const Context& context) override {
    SetOutputStream(&text_);
    return JSONReporter::ReportContext(context);
  }

  [[nodiscard]] std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
};

void publish(const Figures& figures, benchmark::State& state) {
  const std::chrono::duration<double, std::nano> each(figures.at(kTime));
  state.SetIterationTime(std::chrono::duration<double>(each * state.max_iterations).count());
  for (const auto& [name, value] : figures) state.counters[name] = value;
}

class Scheduler {
 public:
  Scheduler(std::span<const Workload> workloads, const Options& options, Results& results)
      : workloads_(workloads), options_(options), results_(results) {
    for (const Workload& workload : workloads) add(workload);
  }

 private:
  void add(const Workload& workload) {
    const int rounds =
        workload.runs == Runs::once_in_a_fresh_process
            ? 1
            : std::min(options_.rounds, workload.most_rounds.value_or(options_.rounds));
    for (int round = 1; round <= rounds; ++round) {
      for (const Contender& contender : workload.contenders) add(workload, contender, round);
    }
  }

  void add(const Workload& workload, const Contender& contender, int round) {
    const std::string name = run_name(workload, contender) + "/round:" + std::to_string(round);
    const auto body = [&, this](benchmark::State& state) { run(workload, contender, state); };
    benchmark::RegisterBenchmark(name.c_str(), body)
        ->Iterations(workload.operations)
        ->MeasureProcessCPUTime()
        ->UseManualTime();
  }

  void run(const Workload& workload, const Contender& contender, benchmark::State& state) {
    announce(workload);
    while (state.KeepRunningBatch(state.max_iterations)) {
      try {
        const Figures figures = contender.measure(workload.operations);
        publish(figures, state);
        results_.add(workload, contender.name, figures);
      } catch (const std::exception& error) {
        state.SkipWithError(error.what());
        results_.add_failure(run_name(workload, contender) + ": " + error.what());
      }
    }
  }

  void announce(const Workload& workload) {
    if (std::exchange(announced_, &workload) == &workload) return;
    std::cerr << "Measuring " << workload.name << " (" << &workload - workloads_.data() + 1
              << " of " << workloads_.size() << ", after "
              << (Clock::now() - start_) / std::chrono::seconds(1) << " s)\n";
  }

  std::span<const Workload> workloads_;
  const Options& options_;
  Results& results_;
  const Workload* announced_ = nullptr;
  Clock::time_point start_ = Clock::now();
};

}  // namespace

bool run_rounds(std::span<const Workload> workloads, const Options& options, Results& results) {
  Scheduler scheduler(workloads, options, results);

  JsonRecorder recorder;
  const bool selected_any = benchmark::RunSpecifiedBenchmarks(&recorder) > 0;
  results.set_json(recorder.text());
  benchmark::ClearRegisteredBenchmarks();
  benchmark::Shutdown();
  return selected_any;
}

}  // namespace fiberio::bench
