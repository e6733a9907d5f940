#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/runtime/clock.h>
#include <fiberio/schedulers/detail/spin_lock.h>
#include <fiberio/schedulers/detail/wait_list.h>
#include <fiberio/wait/detail/awaited.h>

namespace fiberio::detail {

class Waiter;

// One way for a select to end. select.cc explains the order of the calls.
class SelectCase {
 public:
  enum class Kind : std::uint8_t { ordinary, fallback, disabled, compound };

  // What it waits for. A select asks once, before it takes any lock.
  struct Binding {
    Awaited awaited = {"sleep"};
    SpinLock* lock = nullptr;
    WaitList* list = nullptr;  // Under that lock. If it is null, so is `wait_node`.
    WaitNode* wait_node = nullptr;
    TimePoint due = TimePoint::max();  // The case is performed by this time coming.
  };
  virtual Binding bind() { return {}; }

  // Under the locks. try_commit performs the case if it can. If none could, each gets ready to
  // wait, or returns false to ask for another round.
  virtual bool try_commit(WakeList& /*chosen*/) { return false; }
  virtual bool get_ready_to_wait(Waiter& /*waiter*/) { return true; }

  // Under the locks, before try_commit, so that one syscall can serve many descriptors. A case that
  // would call poll fills in the entry, and may then be given the answer.
  virtual bool to_probe(pollfd& /*entry*/) const { return false; }
  virtual void note_probe(const pollfd& /*entry*/) {}

  // Whether being chosen from the list performed the case, rather than asking for another round.
  [[nodiscard]] virtual bool was_performed() const { return false; }
  // For plain threads. Fills in what to poll, if anything.
  virtual bool to_poll(pollfd& /*entry*/) const { return false; }
  // Once committed: an error that select should return in place of calling the handler.
  [[nodiscard]] virtual absl::Status failure() const { return absl::OkStatus(); }

  // For AnyCase, which knows the type of its case, so a subclass hides these to change them. renew
  // comes before each select, and forgets what an earlier one has left.
  static constexpr bool kMayBeKept = true;
  void renew() {}

  Kind kind = Kind::ordinary;

 protected:
  SelectCase() = default;
  SelectCase(const SelectCase&) = default;
  SelectCase& operator=(const SelectCase&) = default;
  ~SelectCase() = default;
};

// Returns the index of the case that it committed. None may be compound.
absl::StatusOr<std::size_t> run_select(std::span<SelectCase* const> cases);

struct NoHandler {
  void operator()() const {}
};

// A case with its handler. Base::call(handler) passes on the case's result.
template <class Base, class Handler>
class [[nodiscard]] Handled final : public Base {
 public:
  template <class... Args>
  explicit Handled(Handler handler, Args&&... args)
      : Base(std::forward<Args>(args)...), handler_(std::move(handler)) {}

  // Leaves the case out unless the condition holds.
  Handled&& when(bool condition) && {
    if (!condition) this->kind = SelectCase::Kind::disabled;
    return std::move(*this);
  }

  void handle() { Base::call(handler_); }

 private:
  Handler handler_;
};

// For cases with no result.
class PlainCase : public SelectCase {
 public:
  static void call(auto& handler) { handler(); }
};

}  // namespace fiberio::detail
