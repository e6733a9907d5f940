#include <absl/container/fixed_array.h>

#include <fiberio/sync/any_case.h>
#include <fiberio/sync/detail/compound_case.h>

#include "base/status.h"

namespace fiberio {
namespace {

using Kind = detail::SelectCase::Kind;

struct LeftOutCase final : detail::SelectCase {
  LeftOutCase() { kind = Kind::disabled; }
};

}  // namespace

absl::StatusOr<std::size_t> select(std::span<AnyCase> cases) {
  LeftOutCase left_out;
  absl::FixedArray<detail::SelectCase*, 8> all(cases.size());
  bool has_any = false;
  bool has_compound = false;
  for (std::size_t index = 0; index < cases.size(); ++index) {
    all[index] = cases[index].held_ != nullptr ? &cases[index].held_->renew() : &left_out;
    has_any |= all[index]->kind != Kind::disabled;
    has_compound |= all[index]->kind == Kind::compound;
  }
  if (!has_any) {
    return detail::error_status(absl::StatusCode::kInvalidArgument,
                                "select: there are no cases, or all are left out");
  }
  absl::StatusOr<std::size_t> chosen =
      has_compound ? detail::run_compound_select(all) : detail::run_select(all);
  if (chosen.ok()) cases[*chosen].held_->handle();
  return chosen;
}

}  // namespace fiberio
