#include "simulation/world.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "base/words.h"
#include "net/endpoint.h"
#include "runtime/launcher.h"
#include "simulation/tcp_socket.h"
#include "simulation/udp_socket.h"

namespace fiberio::detail {
namespace {

constexpr const char* kBodysHost = "test-body";
constexpr const char* kLocalHost = "localhost";

LocalSlot::Key process_key() {
  static const LocalSlot::Key key = LocalSlot::new_key();
  return key;
}

// The form in which names are compared.
std::string canonical_name(std::string_view name) {
  return absl::AsciiStrToLower(absl::StripSuffix(absl::string_view(name.data(), name.size()), "."));
}

}  // namespace

Process::Process(World& own_world, Machine& own_machine) : world(own_world), machine(own_machine) {
  machine.process = this;
}

void Process::take_in(Waiter& fiber) {
  fiber.inheritance = mark.view();
  if (has_crashed) world.note_latecomer(*this, *FiberState::of(fiber));
}

World::World(Owner& owner, RuntimeState& runtime, const testing::Options& options,
             std::uint64_t seed, const FaultList* only)
    : faults(seed, only),
      history(owner.time),
      owner_(owner),
      runtime_(runtime),
      pools_{runtime, faults, options.longest_offload_delay, {}},
      network(options.network, owner.time, faults, history) {
  Machine& own = machines_.emplace_back(kBodysHost, nullptr, history);
  by_name_[kBodysHost] = &own;
  network.add(own);
  processes_.emplace_back(*this, own);
}

World::~World() {
  descriptors.close_all();
  for (Machine& machine : machines_) machine.main = nullptr;
}

Process& World::process_of(const Waiter& fiber) {
  const void* process = fiber.inheritance.value_of(process_key());
  return process != nullptr ? *static_cast<Process*>(const_cast<void*>(process))
                            : processes_.front();
}

Machine& World::add_host(std::string name, Callback<absl::Status()> main) {
  const auto bad = [&](const char* cause) {
    return std::invalid_argument(absl::StrCat("add_host ", in_quotes(name), ": ", cause));
  };
  const absl::StatusOr<Endpoint> endpoint = Endpoint::parse(name + ":0");
  if (!endpoint.ok() || endpoint->name.empty()) {
    throw bad(
        "that is no host name, which has only letters, digits, '-', '_' and '.', and is not a "
        "number");
  }
  const std::string key = canonical_name(endpoint->name);
  if (key == kLocalHost) throw bad("that name means each host itself");
  if (by_name_.contains(key)) throw bad("there is a host of that name already");
  if (!main) throw bad("its main is empty");
  Machine& machine = machines_.emplace_back(endpoint->name, std::move(main), history);
  by_name_[key] = &machine;
  network.add(machine);
  process().has_crashed ? stop(processes_.emplace_back(*this, machine)) : start(machine);
  return machine;
}

Machine& World::machine_of(const testing::Host& host) {
  const auto found =
      std::ranges::find_if(machines_, [&](const Machine& each) { return &each == &host; });
  if (found == machines_.end())
    throw std::invalid_argument("a Host is used after the end of its run");
  return *found;
}

void World::start(Machine& machine) {
  Process* const former = machine.process;
  Process& process = processes_.emplace_back(*this, machine);
  {
    const BorrowedInheritance blank({});
    Inheritance::set(process_key(), std::shared_ptr<const void>(std::shared_ptr<void>(), &process));
    process.mark = Inheritance::current();
  }
  if (is_shut_down_) return stop(process);
  history.note_landmark({machine.place(), "starts"});
  network.set_silent(machine, false);
  const auto enlist = [&](FiberState& fiber) { process.take_in(fiber); };
  if (!try_spawn(
          runtime_, nullptr, [this, &process, former] { run_main(process, former); }, &machine.name,
          enlist)) {
    throw std::bad_alloc();
  }
}

void World::run_main(Process& process, Process* former) {
  const absl::Status status = status_of_call("its main", [&] {
    // Two lives of a host never overlap, even if it has restarted itself.
    const absl::Status waited = former != nullptr ? former->unwound.wait() : absl::OkStatus();
    return waited.ok() && !process.has_crashed ? process.machine.main() : waited;
  });
  if (process.has_crashed) return;
  history.note_landmark(
      {process.machine.place(), status.ok() ? "returns from its main" : "fails in its main"});
  if (status.ok()) return;
  owner_.fail(with_text_around(status, "host " + in_quotes(process.machine.name) + ": ", ""));
}

void World::set_partitioned(Machine& one, Machine& other, bool is_cut) {
  if (&one == &other)
    throw std::invalid_argument(
        absl::StrCat("host ", in_quotes(one.name), " cannot be parted from itself"));
  if (process().has_crashed || !network.set_partitioned(one, other, is_cut)) return;
  history.note_landmark(
      {one.place(), is_cut ? "is cut off from @" : "can reach @ again", other.place()});
}

bool World::find_host(std::string_view name, in_addr& address) const {
  const std::string key = canonical_name(name);
  const auto found = by_name_.find(key);
  address = found != by_name_.end() ? found->second->address : in_addr{htonl(INADDR_LOOPBACK)};
  return found != by_name_.end() || key == kLocalHost;
}

IoResult World::open_socket(int family, int type) {
  if (family == AF_UNIX) owner_.refuse("opening a Unix socket");
  Process& own = process();
  if (own.has_crashed) return kHasCrashed;
  if (family != AF_INET && family != AF_INET6) return IoResult::failure(EAFNOSUPPORT);
  std::shared_ptr<OpenFile> socket;
  if (type == SOCK_STREAM) {
    socket = std::make_shared<SimulatedTcp>(network, own.machine, family);
  } else {
    socket = std::make_shared<SimulatedUdp>(network, own.machine, family);
  }
  return IoResult::from_syscall(descriptors.add(std::move(socket), own));
}

IoResult World::open_file(const char* path, int flags) {
  Process& own = process();
  std::shared_ptr<OpenFile> file;
  const IoResult opened = own.has_crashed ? kHasCrashed : own.machine.disk.open(path, flags, file);
  return opened.ok() ? IoResult::from_syscall(descriptors.add(std::move(file), own)) : opened;
}

PoolStandIn& World::stand_in_for(const void* thread_pool) {
  Process& own = process();
  return own.pools.try_emplace(thread_pool, pools_, own).first->second;
}

absl::Status with_text_around(const absl::Status& status, const std::string& before,
                              const std::string& after) {
  absl::Status result(status.code(), absl::StrCat(before, status.message(), after));
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& payload) { result.SetPayload(name, payload); });
  return result;
}

absl::Status status_of_call(const char* what, absl::FunctionRef<absl::Status()> call) try {
  return call();
} catch (const absl::BadStatusOrAccess& error) {
  return error.status();
} catch (...) {
  return absl::UnknownError(absl::StrCat(what, " threw: ", describe(std::current_exception())));
}

}  // namespace fiberio::detail
