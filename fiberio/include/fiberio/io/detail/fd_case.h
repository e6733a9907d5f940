#pragma once

#include <optional>

#include <fiberio/reactor/detail/fd_wait.h>
#include <fiberio/sync/detail/select_case.h>

namespace fiberio::detail {

// An FdWait as a case of a select.
class FdCase : public PlainCase {
 public:
  // This case is level-triggered: it commits when poll says that the descriptor is ready.
  FdCase(int fd, Direction direction);
  // This one is for a caller that makes its own attempts. It commits at any wakeup, or if there has
  // been an event since the wait noted its edges.
  explicit FdCase(const FdWait& wait) : wait_(wait), is_level_triggered_(false) {}
  // This one is for a stream, whose close makes it ready where the others fail. It notes its
  // edges as it is made.
  enum class Trigger : bool { edge, level };
  FdCase(FdRef stream, Trigger trigger);

  void renew();
  Binding bind() final;
  bool try_commit(WakeList& chosen) final;
  bool get_ready_to_wait(Waiter& waiter) final;
  [[nodiscard]] bool was_performed() const final { return wait_.cancelled || !is_level_triggered_; }
  bool to_probe(pollfd& entry) const final;
  void note_probe(const pollfd& entry) final;
  bool to_poll(pollfd& entry) const final;
  [[nodiscard]] absl::Status failure() const final;

  [[nodiscard]] Registering registering() const { return wait_.registering; }

 private:
  FdWait wait_;
  bool is_level_triggered_ = true;
  bool is_for_stream_ = false;
  std::optional<short> probed_;  // What poll has said in this round, if it has been asked.
  IoResult result_ = kWouldBlock;
};

// An FdCase without a handler, for the library's own selects.
struct UnhandledFdCase final : FdCase {
  using FdCase::FdCase;
};

}  // namespace fiberio::detail
