#include <cstdio>
#include <new>
#include <stdexcept>
#include <system_error>

#include <fiberio/debug/dump.h>
#include <fiberio/io/signals.h>
#include <fiberio/runtime/errors.h>

namespace fiberio::debug {
namespace {

Signals catch_for_dumps(int signal) {
  absl::StatusOr<Signals> caught = Signals::catch_these({signal});
  if (caught.ok()) return *std::move(caught);
  if (const int error = errno_of(caught.status())) {
    throw std::system_error(error, std::generic_category(), "DumpOnSignal");
  }
  throw std::invalid_argument(std::string(caught.status().message()));
}

}  // namespace

struct DumpOnSignal::State {
  explicit State(int signal) : signals(catch_for_dumps(signal)) {}

  Signals signals;
  Runtime own_runtime{{.workers = 1}};
};

DumpOnSignal::DumpOnSignal(Runtime& runtime, int signal) : state_(std::make_unique<State>(signal)) {
  const auto serve = [&runtime, &signals = state_->signals] {
    while (signals.wait().ok()) {
      try {
        std::fputs(dump(runtime).c_str(), stderr);
      } catch (const std::bad_alloc&) {
        std::fputs("fiberio: there is no memory left for a dump\n", stderr);
      }
    }
  };
  state_->own_runtime.spawn({.name = "DumpOnSignal"}, serve).detach();
}

DumpOnSignal::~DumpOnSignal() = default;

}  // namespace fiberio::debug
