#pragma once

#include <netinet/in.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include <boost/intrusive/list.hpp>

#include <fiberio/reactor/detail/libc.h>
#include <fiberio/schedulers/detail/observer.h>

namespace fiberio {
class Runtime;
}

namespace fiberio::detail {

class FdState;
class PoolStandIn;
class Waiter;

// One life of a simulated host, from its start to its crash. It lasts until the end of the run. A
// fiber that the program spawns is in its spawner's; the library's own are in the body's
// until they are taken in.
class SimulatedProcess {
 public:
  // Moves the calling fiber here, or one that has not been launched.
  virtual void take_in(Waiter& fiber) = 0;

  // Something that must not outlast the process. It may be destroyed before the process or after.
  struct Dependant : boost::intrusive::list_base_hook<
                         boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
    virtual ~Dependant() = default;
    virtual void on_crash() = 0;  // It must neither wait nor run the program's code.
  };

  bool has_crashed = false;
  boost::intrusive::list<Dependant, boost::intrusive::constant_time_size<false>> dependants;

 protected:
  ~SimulatedProcess() = default;
};

// The observer of fiberio::testing. Besides hearing of each Point, it stands in for the clock, for
// chance, and for the kernel. Calls on its descriptors reach it through `kernel`; see libc.h.
// Operations find it through their thread, since they may have no runtime at hand.
class Simulation : public Observer {
 public:
  // What befalls one read or write of a MemoryStream.
  struct Disturbance {
    std::chrono::nanoseconds delay{};
    std::size_t most_bytes = 0;
    bool reset = false;
  };

  // The seed's next number.
  virtual std::uint64_t random() = 0;
  virtual Disturbance disturb(std::size_t bytes) = 0;
  // The caller is about to depend on something that no seed decides. Fails the run, and throws.
  virtual void refuse(std::string_view what) = 0;
  // Throws the caller's cancellation, as StatusOr::value would, so that it ends the fiber quietly.
  virtual void unwind(std::string_view what) = 0;

  // These are about the caller's host. The first two return a descriptor, or -1 with errno set.
  virtual int open_socket(int family, int type) = 0;
  virtual int open_file(const char* path, int flags) = 0;
  virtual SimulatedProcess& process() = 0;
  virtual PoolStandIn& stand_in_for(const void* thread_pool) = 0;
  // Whether the caller stands in for a pool's thread, and is making a call.
  [[nodiscard]] virtual bool is_in_offloaded_call() const = 0;
  // Returns false if the warning is to be printed, and not kept for the report of a failure.
  virtual bool keep_warning(std::string_view text) = 0;

  virtual bool find_host(std::string_view name, in_addr& address) = 0;
  // Null unless it has given out the number.
  virtual FdState* find_state(int fd) = 0;

  std::chrono::steady_clock::time_point time;  // What now() returns.
  const Runtime* runtime = nullptr;
  bool held = false;  // See SimulationHold.

 protected:
  ~Simulation() = default;
};

// A simulation has one thread, so a stale address of this still leads to the right value.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Simulation* simulation;

// Comes first in every operation on a primitive.
inline void simulation_point(Point point = Point::query) {
  if (simulation != nullptr) [[unlikely]] {
    simulation->on_point(point);
  }
}

// For an operation that lets others go on: they may do so before its caller's next statement, so it
// has a point at each end. Declare it first. It never touches the primitive, which may be gone.
class SimulationPoints {
 public:
  SimulationPoints() { simulation_point(Point::signal); }
  SimulationPoints(const SimulationPoints&) = delete;
  SimulationPoints& operator=(const SimulationPoints&) = delete;
  ~SimulationPoints() { simulation_point(Point::signal); }
};

// For code that may reach a point under a SpinLock. No switch is offered until the end of the
// block, or until the fiber parks.
class SimulationHold {
 public:
  SimulationHold() {
    if (simulation_ != nullptr) [[unlikely]] {
      was_held_ = std::exchange(simulation_->held, true);
    }
  }
  SimulationHold(const SimulationHold&) = delete;
  SimulationHold& operator=(const SimulationHold&) = delete;
  ~SimulationHold() {
    if (simulation_ != nullptr) [[unlikely]] {
      simulation_->held = was_held_;
    }
  }

 private:
  Simulation* const simulation_ = simulation;
  bool was_held_ = false;
};

// `what` is the subject of a sentence, as in "opening a socket".
inline void refuse_in_simulation(std::string_view what) {
  if (simulation != nullptr) [[unlikely]] {
    simulation->refuse(what);
  }
}

// Refuses only if the descriptor is a real one.
inline void refuse_in_simulation(std::string_view what, int fd) {
  if (simulation != nullptr && fd >= 0 && !is_simulated(fd)) [[unlikely]] {
    simulation->refuse(what);
  }
}

// Refuses only if `target` is not the simulation's own runtime.
inline void refuse_in_simulation(std::string_view what, const Runtime& target) {
  if (simulation != nullptr && simulation->runtime != &target) [[unlikely]] {
    simulation->refuse(what);
  }
}

}  // namespace fiberio::detail
