// The calls on hosts that <fiberio/testing.h> declares.

#include <utility>

#include <fiberio/testing.h>

#include "testing/simulator.h"

namespace fiberio::testing {
namespace {

detail::World& current_world(const char* call) {
  return detail::Simulator::current_for(call).world();
}

void crash_host(const char* call, const Host& host, bool restarts) {
  detail::World& world = current_world(call);
  const detail::SimulationPoints points;
  world.crash(world.machine_of(host), restarts);
}

void set_partitioned(const char* call, const Host& a, const Host& b, bool is_cut) {
  detail::World& world = current_world(call);
  const detail::SimulationPoints points;
  world.set_partitioned(world.machine_of(a), world.machine_of(b), is_cut);
}

}  // namespace

const std::string& Host::name() const { return current_world("Host::name").machine_of(*this).name; }

bool Host::is_up() const {
  return !current_world("Host::is_up").machine_of(*this).process->has_crashed();
}

void Host::crash() { crash_host("Host::crash", *this, /*restarts=*/false); }

void Host::restart() { crash_host("Host::restart", *this, /*restarts=*/true); }

Host& add_host(std::string name, Callback<absl::Status()> main) {
  detail::World& world = current_world("add_host");
  const detail::SimulationPoints points;
  return world.add_host(std::move(name), std::move(main));
}

Host& this_host() { return current_world("this_host").process().machine; }

void partition(Host& a, Host& b) { set_partitioned("partition", a, b, /*is_cut=*/true); }

void heal(Host& a, Host& b) { set_partitioned("heal", a, b, /*is_cut=*/false); }

}  // namespace fiberio::testing
