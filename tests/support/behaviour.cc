#include "support/behaviour.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "priority/priority_policy.h"

namespace fiberio::test {
namespace {

std::unique_ptr<Policy> priority() { return std::make_unique<example::PriorityPolicy>(); }

}  // namespace

std::ostream& operator<<(std::ostream& out, const Config& config) {
  return out << config.policy << '_' << config.workers
             << (config.backend == Backend::io_uring ? "_io_uring" : "");
}

std::vector<Backend> backends() {
  static const absl::Status kRing = [] {
    absl::Status status = check_backend(Backend::io_uring);
    if (!status.ok()) std::cout << "Testing epoll alone. " << status.message() << '\n';
    return status;
  }();
  if (!kRing.ok()) return {Backend::epoll};
  return {Backend::epoll, Backend::io_uring};
}

std::vector<Config> configs(std::initializer_list<int> worker_counts) {
  const bool wants_all = std::getenv("FIBERIO_TEST_ALL_CONFIGS") != nullptr;
  std::vector<Config> all;
  std::size_t turn = 0;
  for (const Backend backend : backends()) {
    for (Config config : {Config{"fifo", fifo}, Config{"work_stealing", work_stealing},
                          Config{"fd_affinity", fd_affinity}, Config{"priority", priority},
                          Config{"sticky", sticky}}) {
      const bool is_default = config.policy == "sticky";
      // To a ring, a policy either moves fibers, or keeps them in place, or names their worker.
      const bool adds_little = config.policy == "priority" || config.policy == "fifo";
      if (!wants_all && backend == Backend::io_uring && adds_little) continue;
      const bool takes_each_count =
          wants_all || (!kSanitized && (is_default || backend == Backend::epoll));
      const int dealt = std::data(worker_counts)[++turn % worker_counts.size()];
      config.backend = backend;
      for (const int workers : worker_counts) {
        config.workers = workers;
        if (takes_each_count || workers == dealt) all.push_back(config);
      }
#ifdef FIBERIO_DELAYS
      // A suite that allows for a crowd of workers gets a greater one too.
      if (std::max(worker_counts) >= 8) {
        config.workers = 64;
        all.push_back(config);
      }
#endif
    }
  }
  return all;
}

}  // namespace fiberio::test
