#pragma once

// Runs seeds, one after another, on one runtime that borrows the calling thread. Everything that
// can sway a schedule is made anew for each run; the descriptors and stacks are kept, for speed.
//
// A run that has failed must still unwind its fibers, and uses more force as it needs to:
//
//   1. The hosts crash. Every fiber is cancelled and the timers are dropped, as in a shutdown.
//   2. Whenever all are stuck again, one wait that ignored this is ended: a shielded one fails with
//      kCancelled, or else a lock throws. A fiber that spins on is thrown out of its next point.
//   3. If that leads nowhere, the simulator is abandoned: it is leaked, with its fibers.
//
// Detached fibers may be using the body's locals, on the strength of a wait that is now cancelled.
// So the body is held back until they have been through 1 and 2.

#include <cstdint>
#include <memory>
#include <string>

#include <fiberio/runtime/runtime.h>
#include <fiberio/testing.h>

#include "base/simulation.h"
#include "simulation/random.h"
#include "simulation/world.h"

namespace fiberio::detail {

class SeededScheduler;

class Simulator final : public World::Owner {
 public:
  using Body = absl::FunctionRef<absl::Status()>;

  // How a run has gone.
  struct Report {
    absl::Status status;  // A failure's message includes the last events.
    std::int64_t steps = 0;
    // The rest are set only after a failure. The faults are sorted.
    FaultList faults = {};  // NOLINT(readability-redundant-member-init): callers may omit it.
    bool has_events = false;
    bool has_leaked = false;
  };

  // Destroys a simulator, unless it was abandoned.
  struct Retire {
    void operator()(Simulator* simulator) const;
  };
  using Pointer = std::unique_ptr<Simulator, Retire>;

  // The caller must be a plain thread, and must have checked the options.
  static Pointer create(const testing::Options& options) { return Pointer(new Simulator(options)); }
  // Null unless the calling thread is in a run.
  static Simulator* current() { return static_cast<Simulator*>(simulation); }
  // The same, but outside a run it stops the process, with a message that names the call.
  static Simulator& current_for(const char* call);

  // There may be another run only if this one succeeds. `only` is as for Faults.
  Report run(std::uint64_t seed, Body body, const FaultList* only = nullptr);

  [[nodiscard]] std::uint64_t seed() const { return seed_; }
  // The run's `only` as text, or empty if it has every fault.
  [[nodiscard]] const std::string& listed_faults() const { return listed_faults_; }
  // These three may be called only during a run.
  int random_below(int bound);
  [[nodiscard]] World& world() const { return *world_; }
  void print_events(absl::FunctionRef<void(std::string_view)> write) const;
  // The terminate handler calls this. If unwinding by force may have led to it, the fiber parks for
  // good.
  void park_if_unwinding() const;

  void on_point(Point point) override;
  std::uint64_t random() override { return random_.next(); }
  Disturbance disturb(std::size_t bytes) override;
  void refuse(std::string_view what) override;
  void unwind(std::string_view what) override;
  int open_socket(int family, int type) override;
  int open_file(const char* path, int flags) override;
  SimulatedProcess& process() override { return world_->process(); }
  PoolStandIn& stand_in_for(const void* thread_pool) override {
    return world_->stand_in_for(thread_pool);
  }
  [[nodiscard]] bool is_in_offloaded_call() const override {
    return world_->points_of_offloaded_call() != nullptr;
  }
  bool keep_warning(std::string_view text) override;
  bool find_host(std::string_view name, in_addr& address) override {
    return world_->find_host(name, address);
  }
  FdState* find_state(int fd) override { return world_->descriptors.find_state(fd); }
  void fail(absl::Status failure) override;

 private:
  explicit Simulator(const testing::Options& options) : options_(options) {}
  ~Simulator() = default;

  [[nodiscard]] RuntimeState& state() const;
  void prepare_runtime();
  void run_body(Body body);
  [[nodiscard]] bool intervene();
  [[nodiscard]] Report make_report();
  void fail_here(absl::Status failure, std::string_view what);
  void allow_unwinding();
  [[nodiscard]] bool force_one_fiber();
  [[nodiscard]] std::string list_fibers() const;

  const testing::Options options_;
  std::unique_ptr<Runtime> runtime_;
  SeededScheduler* scheduler_ = nullptr;  // The runtime's.
  bool abandoned_ = false;

  // These belong to one run.
  std::uint64_t seed_ = 0;
  std::string listed_faults_;
  int choices_left_out_ = 0;  // Since the last that was not.
  SeededRandom random_{0};
  World* world_ = nullptr;  // It is owned. What its destructor runs may still call on it.
  absl::Status failure_;    // The first failure. The next three are as they were then.
  std::int64_t steps_to_failure_ = 0;
  FaultList faults_to_failure_;
  std::string last_events_;
  FiberState* body_ = nullptr;  // Null once the body has returned.
  bool used_force_ = false;
  std::int64_t next_throw_ = 0;  // A failed run throws again when this many steps are left.
};

}  // namespace fiberio::detail
