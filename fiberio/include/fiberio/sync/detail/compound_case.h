#pragma once

#include <cstddef>
#include <span>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// The ordinary cases that make up one pass of a select. compound_select.cc explains the passes.
class CaseParts {
 public:
  // If this part commits, the case that has added it is performed.
  void add(SelectCase& part) { add(part, owner_); }
  // If this one does, there is another pass.
  void add_hint(SelectCase& part) { add(part, kNoOwner); }

 private:
  friend absl::StatusOr<std::size_t> run_compound_select(std::span<SelectCase* const> cases);
  static constexpr std::size_t kNoOwner = -1;

  void add(SelectCase& part, std::size_t owner) {
    parts_.push_back(&part);
    owners_.push_back(owner);
  }

  absl::InlinedVector<SelectCase*, 8> parts_;
  absl::InlinedVector<std::size_t, 8> owners_;  // The position of each part's case.
  std::size_t owner_ = 0;
};

// A case that cannot tell under a spin lock whether it is ready, or that waits for several things.
class CompoundCase : public PlainCase {
 public:
  // Adds the parts that stand for it in the next pass. No lock is held, so it may wait briefly. An
  // error fails the select.
  virtual absl::Status expand(CaseParts& parts) = 0;

 protected:
  CompoundCase() { kind = Kind::compound; }
  CompoundCase(const CompoundCase&) = default;
  CompoundCase& operator=(const CompoundCase&) = default;
  ~CompoundCase() = default;
};

// As run_select, for cases of which any may be compound.
absl::StatusOr<std::size_t> run_compound_select(std::span<SelectCase* const> cases);

}  // namespace fiberio::detail
