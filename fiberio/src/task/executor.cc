#include "task/executor.h"

#include <utility>

#include <absl/strings/str_cat.h>

namespace fiberio::detail {

Executor::Executor(Runtime& owner, RuntimeOptions& options, EntryPoint entry)
    : owner_(owner),
      wants_hooks_(options.hooks),
      stacks_(options.workers),
      default_stacks_(stacks_.of_size(options.stack_size)),
      registry_(options.workers),
      dispatcher_(std::move(options.policy)),
      sweeper_(stacks_, registry_) {
  const bool has_peers = options.workers > 1;
  if (has_peers || !options.use_caller) ticker_.emplace();
  for (int index = 0; index < options.workers; ++index) {
    const bool borrowed = options.use_caller && index == 0;
    // While a borrowed thread is away nobody could cancel an operation in its ring, and so the
    // other workers could not finish a fiber that had started one.
    const bool ring = options.backend == Backend::io_uring && !(borrowed && has_peers);
    const WorkerSetup setup = {.reactors = reactors_,
                               .ticker = ticker(),
                               .entry = entry,
                               .has_peers = has_peers,
                               .borrowed = borrowed,
                               .ring = ring,
                               .sqpoll = options.sqpoll};
    workers_.push_back(std::make_unique<Worker>(*this, dispatcher_, setup));
  }
  dispatcher_.start();
}

void Executor::between_fibers(Worker& worker) {
  // What one worker keeps, no other thread can reserve.
  if (stacks_.is_exhausted()) stacks_.empty_caches(worker.index());
  registry_.end_deferral(worker.index());
  sweeper_.attend(worker);
}

std::string Executor::describe_bad_worker(int index) const {
  return absl::StrCat("worker ", index, " is out of range; this runtime has workers 0 to ",
                      worker_count() - 1);
}

}  // namespace fiberio::detail
