#include "runtime/launcher.h"

namespace fiberio::detail {

const CallbackNames& CallbackNames::get() {
  static const CallbackNames& names = *new CallbackNames;
  return names;
}

Callback<void()> on_this_host(Callback<void()> callback) {
  return [&process = simulation->process(), callback = std::move(callback)]() mutable {
    if (process.has_crashed()) return;
    process.take_in(Waiter::current());
    callback();
  };
}

void Launcher::launch() {
  Worker& home = home_;
  RuntimeState& runtime = RuntimeState::of(home);
  SpawnOptions options = {.fd = fd_};
  if (pinned_) options.worker = home.index();
  const auto adjust_fiber = [this](FiberState& fiber) { adjust(fiber); };
  if (try_spawn(runtime, &options, [this] { run(); }, &name_, adjust_fiber)) [[likely]] {
    return;
  }
  const Dispatcher::Visit visit(runtime.dispatcher());
  runtime.registry().hold();
  home.arm(*this, now() + kSpawnRetryDelay);
}

void Launcher::fire() {
  Registry& registry = RuntimeState::of(home_).registry();
  launch();
  registry.release();
}

}  // namespace fiberio::detail
