// odd_policies KIND NAME [FLAG...] measures a policy of that kind under that name.

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include <fiberio/bench.h>
#include <fiberio/schedulers/policies.h>

namespace {

// A fiber that yields gives way only to one that has not started, and so starves the others.
class Starving final : public fiberio::Policy {
 public:
  void start(fiberio::Workers /*workers*/) override {}

  int enqueue(fiberio::Runnable& fiber, fiberio::Wakeup /*wakeup*/) override {
    const std::lock_guard lock(mutex_);
    if (queue_.empty() || queue_.front().started()) {
      queue_.push_front(fiber);
    } else {
      queue_.push_back(fiber);
    }
    return fiberio::kAnyWorker;
  }

  fiberio::Runnable* dequeue(int /*worker*/) override {
    const std::lock_guard lock(mutex_);
    if (queue_.empty()) return nullptr;
    fiberio::Runnable& fiber = queue_.front();
    queue_.pop_front();
    return &fiber;
  }

 private:
  std::mutex mutex_;
  fiberio::RunQueue queue_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  const std::map<std::string, decltype(fiberio::bench::NamedPolicy::make)> kinds = {
      {"sound", fiberio::fifo},
      {"starving", [] { return std::make_unique<Starving>(); }},
      {"null", [] { return nullptr; }},
      {"empty", nullptr},
  };
  return fiberio::bench::run(argc - 2, argv + 2, {{argv[2], kinds.at(argv[1])}});
}
