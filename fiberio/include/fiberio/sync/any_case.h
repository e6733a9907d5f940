#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/sync/detail/select_case.h>

namespace fiberio {

// Holds a case of any kind, with its handler, for a select whose cases are known only at run time.
// Move-only. Whatever the case refers to must stay where it is for as long as it is selected on.
//
//   std::vector<AnyCase> cases;
//   for (Channel<Job>& queue : queues) cases.push_back(on_receive(queue, handle_job));
//   cases.push_back(on_event(stop));
//   select(cases);
//
// A case serves for any number of selects, one at a time. An on_timer keeps the time that it was
// made with. An on_send has only one copy of its value, and is left out once it has sent that.
class AnyCase {
 public:
  // An empty one is left out. Assign it to drop a case and keep the positions of the others.
  AnyCase() = default;

  template <std::derived_from<detail::SelectCase> Case>
  AnyCase(Case one)  // NOLINT(google-explicit-constructor): it stands in for the case.
      : held_(std::make_unique<Holder<Case>>(std::move(one))) {
    static_assert(Case::kMayBeKept,
                  "this on_send refers to an rvalue, which may be gone before the select: give it "
                  "an lvalue to copy, or use on_send_from");
  }

 private:
  friend absl::StatusOr<std::size_t> select(std::span<AnyCase> cases);

  struct Held {
    virtual ~Held() = default;
    virtual detail::SelectCase& renew() = 0;
    virtual void handle() = 0;
  };
  template <class Case>
  struct Holder final : Held {
    explicit Holder(Case&& from) : one(std::move(from)) {}
    detail::SelectCase& renew() override {
      one.renew();
      return one;
    }
    void handle() override { one.handle(); }

    Case one;
  };

  std::unique_ptr<Held> held_;
};

// As the select in <fiberio/sync/select.h>. Each call takes time in proportion to n log n for n
// cases. A handler may add cases to the list and drop others, but must not destroy its own.
//
// If there are no cases, or all are left out, it fails with kInvalidArgument.
absl::StatusOr<std::size_t> select(std::span<AnyCase> cases);

}  // namespace fiberio
