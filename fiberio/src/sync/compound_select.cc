// A select with compound cases goes in passes. Each has those cases look at their sources, with no
// lock held, and then runs an ordinary select in which their parts stand for them. One that is
// ready adds a part that commits at once, so it is as likely as any other ready case. One that is
// not adds hints, which commit once its answer may have changed. A hint performs nothing, so it is
// still true that exactly one case is performed.

#include <fiberio/sync/detail/compound_case.h>

#include "base/status.h"

namespace fiberio::detail {

absl::StatusOr<std::size_t> run_compound_select(std::span<SelectCase* const> cases) {
  for (;;) {
    CaseParts pass;
    pass.parts_.reserve(cases.size());
    pass.owners_.reserve(cases.size());
    for (SelectCase* each : cases) {
      if (each->kind != SelectCase::Kind::compound) {
        pass.add(*each);
      } else if (absl::Status status = static_cast<CompoundCase*>(each)->expand(pass);
                 !status.ok()) {
        return reworded(std::move(status), "select");
      }
      ++pass.owner_;
    }
    absl::StatusOr<std::size_t> chosen = run_select({pass.parts_.data(), pass.parts_.size()});
    if (!chosen.ok()) return chosen;
    if (pass.owners_[*chosen] != CaseParts::kNoOwner) return pass.owners_[*chosen];
  }
}

}  // namespace fiberio::detail
