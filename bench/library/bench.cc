#include <set>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include <fiberio/bench.h>
#include <fiberio/schedulers/policies.h>

#include "harness/measure.h"
#include "harness/options.h"
#include "latency/latency.h"
#include "peers/bare_thread.h"
#include "support/require.h"

namespace fiberio::bench {
namespace {

void check_policies(const std::vector<NamedPolicy>& policies) {
  std::set<std::string> taken(policy_names().begin(), policy_names().end());
  taken.insert({BareThread::kName, name_of(Backend::io_uring)});
  for (const auto& [name, make] : policies) {
    require(is_plain_name(name),
            "a policy's name must be letters, digits, '-', '_' and '.', not '" + name + "'");
    require(taken.insert(name).second, "the name '" + name + "' is taken by another column");
    require(make != nullptr, "the policy '" + name + "' has no function to make it");
  }
}

}  // namespace

int run(int argc, char** argv, const std::vector<NamedPolicy>& policies) {
  check_policies(policies);
  const std::string usage =
      absl::StrCat("Usage: ", argc > 0 ? argv[0] : "", " [flags]\n",
                   "Measures context-switch and wakeup latency for each policy.\n");
  const Options options = parse_options(argc, argv, usage);
  refuse_arguments(options);
  return measure_and_report(latency_workloads(policies), options);
}

}  // namespace fiberio::bench
