#pragma once

// Scopes tie fibers into a tree. Interruption is read upward, through the chain of Limits, and
// announced downward, by walking the tree and waking whoever is parked.
//
// A fiber's lock guards its stack of open scopes and their lists of children. The walk holds the
// locks along its path, parent before child; a child takes its parent's only while it holds none.
// So a listed child cannot finish, nor a scope close, under the walk.

#include <atomic>
#include <exception>

#include <boost/intrusive/list.hpp>

#include <fiberio/runtime/scope.h>
#include <fiberio/wait/detail/cancel_scope.h>

#include "task/fiber_state.h"

namespace fiberio::detail {

class ScopeState : public Scope, Guard {
 public:
  ScopeState(FiberState& owner, const ErrorHandler* on_error);
  ScopeState(const ScopeState&) = delete;
  ScopeState& operator=(const ScopeState&) = delete;
  ~ScopeState() = default;

  absl::Status run(absl::FunctionRef<absl::Status(Scope&)> body);
  void spawn_child(SpawnOptions* options, const TaskRecipe& task);
  void run_child(ScopeChild& child);
  void cancel_all();

  // Calls visit(fiber) for each descendant in the scopes from `innermost` out to, but not
  // including, `end`, except behind more than `shields` Shields. Needs their owner's lock.
  template <class Visit>
  static void for_each_descendant(ScopeState* innermost, const ScopeState* end,
                                  WaitWord::Shields shields, Visit visit);

 private:
  static constexpr WaitWord::Shields kNoShields = 0;

  static ScopeChild* first_child(ScopeState* scope, const ScopeState* end,
                                 WaitWord::Shields shields);

  void settle(absl::FunctionRef<absl::Status()> member, bool isolated);
  void report(absl::Status status);
  void fail(absl::Status status, std::exception_ptr exception);
  void join_children();

  FiberState& owner_;
  RuntimeState& runtime_;
  ScopeState* enclosing_ = nullptr;
  boost::intrusive::list<ScopeChild, boost::intrusive::constant_time_size<false>> children_;

  // The first to set the flag writes the rest, which the owner reads after joining it.
  std::atomic<bool> failed_ = false;
  absl::Status failure_;
  std::exception_ptr exception_;

  const ErrorHandler* on_error_;
  bool reporting_ = false;
  WaitList reporters_;
};

inline ScopeChild* ScopeState::first_child(ScopeState* scope, const ScopeState* end,
                                           WaitWord::Shields shields) {
  for (; scope != end; scope = scope->enclosing_) {
    if (scope->shields <= shields && !scope->children_.empty()) return &scope->children_.front();
  }
  return nullptr;
}

// Not recursive: the tree may be deeper than the caller's stack.
template <class Visit>
void ScopeState::for_each_descendant(ScopeState* innermost, const ScopeState* end,
                                     WaitWord::Shields shields, Visit visit) {
  for (ScopeChild* child = first_child(innermost, end, shields); child != nullptr;) {
    child->fiber->lock().lock();
    visit(*child->fiber);
    ScopeChild* next = first_child(child->fiber->innermost_scope, nullptr, kNoShields);
    while (next == nullptr && child != nullptr) {
      child->fiber->lock().unlock();
      ScopeState& scope = *child->scope;
      const bool at_top = &scope.owner_ == &innermost->owner_;
      if (child != &scope.children_.back()) {
        next = &*std::next(scope.children_.iterator_to(*child));
      } else {
        next = first_child(scope.enclosing_, at_top ? end : nullptr, at_top ? shields : kNoShields);
      }
      child = at_top ? nullptr : &static_cast<ScopeChild&>(scope.owner_.task());
    }
    child = next;
  }
}

}  // namespace fiberio::detail
