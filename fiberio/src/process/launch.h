#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <fiberio/io/process_types.h>
#include <fiberio/reactor/detail/unique_fd.h>

#include "process/child.h"

namespace fiberio::detail {

// A running child and the caller's ends of its pipes. It kills and reaps the child, unless that has
// been moved out.
struct Launched {
  Launched() = default;
  Launched(Launched&&) = default;
  ~Launched() {
    if (child != nullptr) child->kill_and_reap();
  }

  std::shared_ptr<Child> child;
  // These go by the child's numbers, and are non-blocking. The child's own ends are not.
  std::array<UniqueFd, 3> pipes;
};

// Starts a child. It fails as <fiberio/io/process.h> says.
absl::StatusOr<Launched> launch_child(const std::vector<std::string>& argv,
                                      const ProcessOptions& options);

}  // namespace fiberio::detail
