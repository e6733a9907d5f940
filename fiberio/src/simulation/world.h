#pragma once

// The hosts of one run, with their network, disks and descriptors.
//
// A host's fibers are those that carry its current Process in their Inheritance. So whatever they
// spawn or offload belongs to it too, and a fiber that carries none is on the body's host.
//
// A crash has two parts. The first takes no step: the process is marked, its sockets are broken,
// its unsynced writes are kept, lost or torn, and its fibers are cancelled. From then on their
// syscalls fail, so nothing that they do shows outside. The second is their unwinding, before which
// the clock does not move. It uses as little force as it can, since a shielded wait may be what
// keeps a frame alive for another fiber:
//
//   1. Its fibers run until all of them wait.
//   2. Their sleeps are ended, which would end by themselves.
//   3. If there are none, one other wait is ended; see end_one_wait.
//   4. A fiber that goes on regardless, for long enough, is thrown out of its loop.

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <fiberio/sync/event.h>
#include <fiberio/testing.h>

#include "simulation/descriptor_table.h"
#include "simulation/disk.h"
#include "simulation/network.h"
#include "simulation/simulated_pool.h"

namespace fiberio::detail {

// What a syscall gives once its caller's host, or its descriptor's, has crashed.
inline constexpr IoResult kHasCrashed = IoResult::failure(EIO);

// Calls the body or a host's main, which `what` names, and turns an exception into a status.
absl::Status status_of_call(const char* what, absl::FunctionRef<absl::Status()> call);

// The status, with its code and payloads, and more in its message.
absl::Status with_text_around(const absl::Status& status, const std::string& before,
                              const std::string& after);

class World;
struct Machine;

struct Process final : SimulatedProcess {
  Process(World& own_world, Machine& own_machine);

  void take_in(Waiter& fiber) override;

  World& world;
  Machine& machine;
  Inheritance mark;  // It holds only this process.
  std::map<const void*, SimulatedPool> pools;

  // These are for after its crash. Each operation adds to its fiber's debt, and a fiber whose debt
  // reaches `credit` is taken to be in an endless loop, and is unwound by an exception.
  std::map<FiberId, std::int64_t> debts;
  std::int64_t credit = 0;
  bool is_unwinding = false;
  Event unwound;
};

struct Machine final : testing::Host, Node {
  Machine(std::string host_name, Callback<absl::Status()> function, History& history)
      : Node(std::move(host_name)), disk(Node::name.c_str(), history), main(std::move(function)) {}

  using Node::name;

  Disk disk;
  Callback<absl::Status()> main;  // It is empty for the body's host.
  Process* process = nullptr;     // The latest.
};

class World {
 public:
  // What a World needs of its Simulator.
  class Owner : public Simulation {
   public:
    virtual void fail(absl::Status failure) = 0;

   protected:
    ~Owner() = default;
  };

  World(Owner& owner, RuntimeState& runtime, const testing::Options& options, std::uint64_t seed,
        const FaultList* only);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  // The simulation must still be the thread's, and have no fiber left.
  ~World();

  // The caller's.
  Process& process() {
    const FiberState* fiber = FiberState::current();
    return fiber != nullptr ? process_of(*fiber) : processes_.front();
  }
  Process& process_of(const Waiter& fiber);

  // These are for fibers, and throw std::invalid_argument as <fiberio/testing.h> says. For a caller
  // whose host has crashed they change nothing, and a host that it adds is down.
  Machine& add_host(std::string name, Callback<absl::Status()> main);
  Machine& machine_of(const testing::Host& host);
  void crash(Machine& machine, bool restarts);
  void set_partitioned(Machine& one, Machine& other, bool is_cut);

  [[nodiscard]] bool has_added_hosts() const { return machines_.size() > 1; }
  bool find_host(std::string_view name, in_addr& address) const;
  IoResult open_socket(int family, int type);
  IoResult open_file(const char* path, int flags);
  PoolStandIn& stand_in_for(const void* thread_pool);
  // Null unless the caller is making an offloaded call. The count is the Simulator's to keep.
  [[nodiscard]] int* points_of_offloaded_call() {
    const auto found = pools_.points_of_calls.find(FiberState::current());
    return found != pools_.points_of_calls.end() ? &found->second : nullptr;
  }

  // The scheduler calls this for each fiber that has yet to start. It may be under any lock.
  void note_new_fiber(FiberState& fiber);
  // For a fiber that joins a process after its crash, and is in no scope of its own.
  void note_latecomer(Process& process, FiberState& fiber);
  // Crashes every host but the body's, for good.
  void shut_down();
  [[nodiscard]] bool is_unwinding() const { return !unwinding_.empty(); }
  // Call this from outside the fibers, when none can run or those that can only yield. Returns
  // false if the unwinding cannot go on until the clock moves.
  bool hurry_unwinding();
  // Call this at each Point but a signal, while it is unwinding. It may throw the caller out.
  void charge_for(Point point);

  Faults faults;
  History history;

 private:
  void start(Machine& machine);
  void run_main(Process& process, Process* former);
  void stop(Process& process);
  void cancel_crashed_fibers();
  [[nodiscard]] bool force_crashed_fibers();

  Owner& owner_;
  RuntimeState& runtime_;
  SimulatedPool::Shared pools_;
  // Sockets refer to their hosts, so these come before whatever holds sockets.
  std::deque<Machine> machines_;  // The first is the body's, as is the first process.
  std::map<std::string, Machine*> by_name_;
  std::deque<Process> processes_;
  std::vector<Process*> unwinding_;
  bool is_shut_down_ = false;

 public:
  Network network;
  DescriptorTable descriptors;
};

}  // namespace fiberio::detail
