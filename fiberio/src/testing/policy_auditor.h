#pragma once

// A Policy that stands between the runtime and a policy under test. It records each fiber that goes
// in, and checks each answer before the runtime sees it. Once a rule is broken it takes over: it
// calls the policy no more, and serves every fiber from plain queues, so that the runtime can
// always finish.
//
// One mutex guards the records. It is released for each call into the policy, which so meets the
// same concurrency as in a program. An answer that arrives after the takeover is ignored.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <fiberio/schedulers/policy.h>

#include "testing/stand_in.h"

namespace fiberio::detail {

class PolicyAuditor final : public Policy {
 public:
  struct Snapshot {
    bool has_taken_over = false;
    std::uint64_t calls = 0;               // Into the policy, so far.
    const char* call_under_way = nullptr;  // The oldest that has not returned,
    std::uint64_t oldest_call = 0;         // and its number.
    std::uint64_t released = 0;            // How many times a fiber has come out.
    int queued = 0;
    // The workers whose last call was next_release, after a last look that found nothing.
    int bound_for_sleep = 0;
    bool awaits_release = false;  // One of those was given a time.
  };

  explicit PolicyAuditor(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}

  void start(Workers workers) override;
  int enqueue(Runnable& fiber, Wakeup wakeup) override;
  Runnable* dequeue(int worker) override;
  Runnable* rotate(Runnable& fiber, int worker) override;
  Runnable* steal(int worker) override;
  void relieve(int stuck, int worker) override;
  TimePoint next_release(int worker) override;
  [[nodiscard]] bool has_spare_work() const override;
  int worker_for(int fd) override;
  bool withdraw(Runnable& fiber, int worker) override;
  void on_turn_end(const Turn& turn, int worker) override;
  [[nodiscard]] bool moves_fibers() const override { return moves_fibers_; }
  [[nodiscard]] bool times_turns() const override { return times_turns_; }
  [[nodiscard]] bool sees_pinned() const override { return sees_pinned_; }
  [[nodiscard]] int groups() const override { return groups_; }

  // Any thread may call the rest.

  [[nodiscard]] Snapshot snapshot() const;
  // What the policy did wrong, as a predicate such as "drops a fiber". Empty if nothing.
  [[nodiscard]] std::string broken_rule() const;
  // Only the first takeover counts. The workers have to be woken after it.
  void take_over(std::string rule = "");

  // Says that the runtime was at rest with fibers queued, after so many calls, and that the caller
  // will wake every worker. A fiber that one then finds was stranded. One that is still queued at
  // the next report was dropped.
  void report_rest_with_fibers_queued(std::uint64_t calls);

  // Has a worker pause between taking a new fiber and starting it, as if it had been preempted.
  void set_start_delay(std::chrono::milliseconds delay);

  // A probe tests has_spare_work. A fiber on `busy_worker` begins it, and makes one other fiber
  // ready, which stays queued since the other workers are told that there is nothing. Then it
  // offers that fiber to them, and wakes them. The end says whether one of them took it, without
  // having been named, just after has_spare_work had answered false.
  void begin_probe(int busy_worker);
  void offer_probe();
  bool end_probe();

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Probe : std::uint8_t { off, withholding, offering };

  struct PerWorker {
    bool is_bound_for_sleep = false;
    TimePoint release = TimePoint::max();
    RunQueue fallback;
  };

  bool rotate_for_runtime(Runnable& fiber, int worker);

  // These need the lock.
  template <class Call>
  bool forward(Lock& lock, const char* name, Call call);
  Runnable* look(Lock& lock, const char* name, Runnable* (Policy::*find)(int), int worker);
  StandIn& stand_in_for(Runnable& fiber, bool is_new = false);
  void record_entry(StandIn& stand_in, const char* call);
  void record_exit(StandIn& stand_in, const char* call);
  StandIn* check_exit(Runnable* answer, const char* call, int worker);
  bool check_worker(int answer, const char* call);
  void fail(std::string rule);
  int fall_back(Runnable& fiber);
  Runnable* take_from_fallback(int worker);

  mutable std::mutex mutex_;
  std::deque<StandIn> stand_ins_;
  std::unordered_set<const Runnable*> known_;  // The same, for checking a pointer.
  std::unordered_map<const Runnable*, StandIn*> by_fiber_;
  std::vector<PerWorker> workers_;
  std::map<std::uint64_t, const char*> calls_under_way_;  // By number.
  std::uint64_t calls_ = 0;
  std::uint64_t released_ = 0;
  int queued_ = 0;
  bool has_taken_over_ = false;
  std::string broken_rule_;

  const StandIn* rotating_ = nullptr;
  std::condition_variable rotation_ended_;

  std::chrono::milliseconds start_delay_{0};
  Probe probe_ = Probe::off;
  int busy_worker_ = kNoWorker;
  bool hid_spare_work_ = false;
  bool throttles_ = false;

  std::atomic<unsigned> yields_ = 0;

  // These are constant after start.
  bool moves_fibers_ = false;
  bool times_turns_ = false;
  bool sees_pinned_ = false;
  int groups_ = 1;

  const std::unique_ptr<Policy> policy_;  // Last, since it may hold stand-ins to its end.
};

}  // namespace fiberio::detail
