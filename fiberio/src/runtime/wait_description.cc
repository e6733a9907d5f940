#include "runtime/wait_description.h"

#include <algorithm>
#include <iterator>

#include <absl/strings/str_cat.h>

#include "base/words.h"
#include "task/fiber_state.h"

namespace fiberio::detail {
namespace {

std::string time_left(TimePoint time, TimePoint now) {
  return time > now ? "in " + in_words(time - now) : "now";
}

}  // namespace

void WaitDescriptions::add_name_only(const FiberState& fiber) {
  index_by_address_[&fiber] = fibers_.size();
  fibers_.emplace_back().name = fiber.name();
}

void WaitDescriptions::add(const FiberState& fiber) {
  add_name_only(fiber);
  const ParkOptions* parked = fiber.parked();
  if (parked == nullptr) return;

  Entry& entry = fibers_.back();
  entry.until = parked->until;
  if (fiber.is_interruptible()) entry.deadline = fiber.effective_deadline();
  const Awaited& awaited = parked->awaited;
  entry.cases.push_back(awaited);
  if (awaited.kind == Awaited::Kind::lock) {
    // A lock outlives its waiters' waits.
    entry.holder =
        Waiter::address_in(*static_cast<const std::atomic<std::uintptr_t>*>(awaited.object));
  } else if (awaited.kind == Awaited::Kind::any) {
    constexpr int kMostCasesShown = 16;
    const int shown = std::min(awaited.number, kMostCasesShown);
    std::copy_n(static_cast<const Awaited*>(awaited.object), shown,
                std::back_inserter(entry.cases));
    entry.cases_left_out = awaited.number - shown;
  }
}

std::string WaitDescriptions::label(std::size_t index) const {
  const std::string& name = fibers_[index].name;
  return absl::StrCat("#", size() - index, name.empty() ? "" : " " + in_quotes(name));
}

std::string WaitDescriptions::wait(std::size_t index, TimePoint now) const {
  const Entry& entry = fibers_[index];
  std::string text;
  for (std::size_t each = 0; each < entry.cases.size(); ++each) {
    if (each > 0) text += each == 1 ? ": " : " | ";
    text += describe(entry.cases[each]);
  }
  if (entry.cases_left_out > 0) absl::StrAppend(&text, " | ", entry.cases_left_out, " more");
  if (entry.holder != nullptr) {
    text +=
        ", held by " + label_at(entry.holder, "a thread, a finished fiber or another runtime's");
  }
  if (entry.until != TimePoint::max()) text += ", ends " + time_left(entry.until, now);
  if (entry.deadline < entry.until) text += ", times out " + time_left(entry.deadline, now);
  return text;
}

std::string WaitDescriptions::describe(const Awaited& awaited) const {
  std::string text = awaited.what;
  if (awaited.kind == Awaited::Kind::any) return text;
  if (awaited.kind == Awaited::Kind::descriptor) {
    return absl::StrCat(text, " (descriptor ", awaited.number, ")");
  }
  if (awaited.kind == Awaited::Kind::fiber) {
    return absl::StrCat(text, " ",
                        label_at(static_cast<const FiberState*>(awaited.object),
                                 "a fiber that has finished or is in another runtime"));
  }
  if (addresses_ == Addresses::shown && awaited.object != nullptr) {
    absl::StrAppend(&text, " (0x", absl::Hex(awaited.object), ")");
  }
  return text;
}

std::string WaitDescriptions::label_at(const Waiter* address, std::string_view otherwise) const {
  const auto found = index_by_address_.find(address);
  return found != index_by_address_.end() ? label(found->second) : std::string(otherwise);
}

}  // namespace fiberio::detail
