// How a World crashes a host and unwinds its fibers. world.h has the protocol.

#include <exception>
#include <ranges>
#include <stdexcept>
#include <utility>

#include <fiberio/runtime/timeout.h>

#include "simulation/simulated_socket.h"
#include "simulation/unwinding.h"
#include "simulation/world.h"

namespace fiberio::detail {
namespace {

constexpr double kChanceOfSilence = 0.5;

// An operation costs a fiber of a crashed host 1. What an endless loop would do costs more: going
// on after a cancelled wait, or spawning. A destructor cannot pass an exception on, so there is
// credit enough for it to say goodbye on every connection.
constexpr std::int64_t kCostOfTurn = 100;
constexpr std::int64_t kCredit = 1000 * kCostOfTurn;
constexpr std::int64_t kCreditForEachDescriptor = 4 * kCostOfTurn;

// It is no std::exception, so that a loop which catches those does not stop it.
struct HostHasCrashed {};

}  // namespace

void World::crash(Machine& machine, bool restarts) {
  if (&machine == &machines_.front()) {
    throw std::invalid_argument("the body's own host cannot crash; run that code under add_host");
  }
  const Process& caller = process();
  if (caller.has_crashed) return;
  Process& victim = *machine.process;
  if (!victim.has_crashed) {
    const bool is_silent = faults.strikes(Fault::Kind::silence, kChanceOfSilence);
    history.note_landmark({machine.place(), is_silent ? "crashes, and falls silent" : "crashes"});
    network.set_silent(machine, is_silent);
    machine.disk.crash(faults);
    stop(victim);
    cancel_crashed_fibers();
  }
  if (restarts) start(machine);
  if (!caller.has_crashed) {
    const Shield shield;
    victim.unwound.wait().IgnoreError();
  } else if (std::uncaught_exceptions() == 0) {
    throw HostHasCrashed();
  }
}

void World::stop(Process& process) {
  process.has_crashed = true;
  process.is_unwinding = true;
  unwinding_.push_back(&process);
  // One socket's end may be another's, so they are all held first.
  std::vector<std::shared_ptr<SimulatedSocket>> sockets;
  for (const auto& [port, socket] : process.machine.sockets)
    sockets.push_back(socket->shared_from_this());
  process.credit = kCredit + (kCreditForEachDescriptor * descriptors.crash(process));
  for (const auto& socket : sockets) socket->crash();
  for (SimulatedProcess::Dependant& dependant : process.dependants) dependant.on_crash();
}

void World::cancel_crashed_fibers() {
  const SimulationHold hold;
  ListenerQueue told;
  visit_fibers(runtime_, [&](FiberState& fiber) {
    if (!fiber.is_child && process_of(fiber).has_crashed) CancelGroup::cancel(fiber, told);
    return true;
  });
}

void World::shut_down() {
  is_shut_down_ = true;
  for (Machine& machine : machines_ | std::views::drop(1)) {
    if (!machine.process->has_crashed) stop(*machine.process);
  }
  if (has_added_hosts()) cancel_crashed_fibers();
}

// A fiber starts with its spawner's debt, or a chain of them could go on for ever.
void World::note_new_fiber(FiberState& fiber) {
  Process& own = process_of(fiber);
  if (!own.has_crashed) return;
  note_latecomer(own, fiber);
  const FiberState* spawner = FiberState::current();
  if (spawner == nullptr || &process_of(*spawner) != &own) return;
  own.debts[fiber.id] = own.debts[spawner->id] += kCostOfTurn;
}

// A suspended coroutine, for one, may get a fiber long after its host has unwound.
void World::note_latecomer(Process& process, FiberState& fiber) {
  if (!fiber.is_child) fiber.own_verdict = Verdict::cancelled;
  if (!std::exchange(process.is_unwinding, true)) unwinding_.push_back(&process);
}

bool World::hurry_unwinding() {
  if (force_crashed_fibers()) return true;
  for (Process* process : unwinding_) process->is_unwinding = false;
  visit_fibers(runtime_, [this](FiberState& fiber) {
    Process& own = process_of(fiber);
    own.is_unwinding = own.has_crashed;
    return true;
  });
  const auto announce_if_unwound = [](Process* process) {
    if (!process->is_unwinding) process->unwound.set();
    return !process->is_unwinding;
  };
  return std::erase_if(unwinding_, announce_if_unwound) > 0;
}

// Returns false if no fiber of a crashed host can be made to run.
bool World::force_crashed_fibers() {
  const auto has_crashed = [this](FiberState& fiber) { return process_of(fiber).has_crashed; };
  bool can_any_run = false;
  std::vector<FiberState*> forced;
  visit_fibers(runtime_, [&](FiberState& fiber) {
    if (!has_crashed(fiber)) return true;
    can_any_run = !fiber.is_waiting();
    if (!can_any_run && fiber.is_interruptible() && fiber.parked()->until != TimePoint::max())
      forced.push_back(&fiber);
    return !can_any_run;
  });
  if (can_any_run) return true;
  std::erase_if(forced, [](FiberState* sleeper) { return !end_wait(*sleeper); });
  if (FiberState* other = forced.empty() ? end_one_wait(runtime_, has_crashed) : nullptr)
    forced.push_back(other);
  for (const FiberState* fiber : forced) process_of(*fiber).debts[fiber->id] += kCostOfTurn;
  return !forced.empty();
}

// Each wait that fails by cancellation yields.
void World::charge_for(Point point) {
  Process& own = process();
  if (!own.has_crashed) return;
  std::int64_t& debt = own.debts[FiberState::current()->id];
  debt += point == Point::yield ? kCostOfTurn : 1;
  if (debt < own.credit || std::uncaught_exceptions() > 0) return;
  debt = 0;
  throw HostHasCrashed();
}

}  // namespace fiberio::detail
