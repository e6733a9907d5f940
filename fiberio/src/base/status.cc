#include "base/status.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <new>
#include <string>
#include <system_error>

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <fiberio/runtime/errors.h>
#include <fiberio/schedulers/detail/tsan.h>

#include "base/simulation.h"

namespace fiberio {
namespace {

// Status codes fold many errno values into one, so the number travels in a payload.
constexpr absl::string_view kErrnoPayload = "fiberio/errno";

// Marks an interruption as fiberio's own.
constexpr absl::string_view kWaitPayload = "fiberio/wait";
constexpr int kLastErrno = EHWPOISON;

using detail::Outcome;

bool has_interruption_code(absl::StatusCode code) {
  return code == absl::StatusCode::kCancelled || code == absl::StatusCode::kDeadlineExceeded;
}

absl::Status make_interruption(Outcome outcome, std::string what) {
  absl::Status status = outcome == Outcome::cancelled
                            ? absl::CancelledError(what.append(": cancelled"))
                            : absl::DeadlineExceededError(what.append(": deadline exceeded"));
  status.SetPayload(kWaitPayload, absl::Cord());
  return status;
}

absl::Status make_errno(int error, const std::string& what) {
  const absl::StatusCode code = absl::ErrnoToStatusCode(error);
  absl::Status status(has_interruption_code(code) ? absl::StatusCode::kUnavailable : code,
                      what + ": " + std::generic_category().message(error));
  status.SetPayload(kErrnoPayload, absl::Cord(absl::AlphaNum(error).Piece()));
  return status;
}

// Statuses for when memory has run out. Copying one only counts a reference.
struct Spares {
  static const Spares& get() {
    static const Spares& spares = *new Spares;  // Never destroyed: fibers may outlast main.
    return spares;
  }

  Spares() {
    for (int error = 1; error <= kLastErrno; ++error) by_errno[error] = make_errno(error, "a call");
  }

  absl::Status cancelled = make_interruption(Outcome::cancelled, "a wait");
  absl::Status deadline_exceeded = make_interruption(Outcome::deadline_exceeded, "a wait");
  std::array<absl::Status, kLastErrno + 1> by_errno;
};

[[gnu::constructor]] void make_spares_while_there_is_memory() { Spares::get(); }

}  // namespace

int errno_of(const absl::Status& status) {
  const auto payload = status.GetPayload(kErrnoPayload);
  int error = 0;
  return payload && absl::SimpleAtoi(std::string(*payload), &error) ? error : 0;
}

namespace detail {

Outcome interruption_in(const absl::Status& status) {
  if (!has_interruption_code(status.code()) || !status.GetPayload(kWaitPayload)) return Outcome::ok;
  return absl::IsCancelled(status) ? Outcome::cancelled : Outcome::deadline_exceeded;
}

constinit std::atomic<void (*)()> before_reporting_interruption = nullptr;

namespace {

// The pointer carries no other data.
void announce_interruption() {
  if (const auto call = before_reporting_interruption.load(std::memory_order_relaxed)) call();
}

}  // namespace

absl::Status interruption_status(Outcome outcome, const What& what) noexcept try {
  announce_interruption();
  return make_interruption(outcome, what.text());
} catch (const std::bad_alloc&) {
  return outcome == Outcome::cancelled ? Spares::get().cancelled : Spares::get().deadline_exceeded;
}

// An open-addressed table that only grows. An entry is published with release and read with
// acquire.
absl::Status shared_interruption_status(Outcome outcome, const char* literal) noexcept try {
  struct Entry {
    const char* literal;
    absl::Status cancelled = make_interruption(Outcome::cancelled, literal);
    absl::Status deadline_exceeded = make_interruption(Outcome::deadline_exceeded, literal);
  };
  static constinit std::array<std::atomic<const Entry*>, 127> table = {};
  announce_interruption();
  for (std::size_t probe = 0; probe < table.size(); ++probe) {
    auto& place = table[(reinterpret_cast<std::uintptr_t>(literal) + probe) % table.size()];
    const Entry* entry = place.load(std::memory_order_acquire);
    if (entry == nullptr) {
      auto made = std::make_unique<const Entry>(Entry{literal});
      tsan_release(&place);
      if (place.compare_exchange_strong(entry, made.get())) entry = made.release();
    }
    if (entry->literal != literal) continue;
    tsan_acquire(&place);
    return outcome == Outcome::cancelled ? entry->cancelled : entry->deadline_exceeded;
  }
  return interruption_status(outcome, literal);
} catch (const std::bad_alloc&) {
  return interruption_status(outcome, literal);
}

absl::Status errno_status(int error, const What& what) noexcept try {
  return make_errno(error, what.text());
} catch (const std::bad_alloc&) {
  return Spares::get().by_errno[error > 0 && error <= kLastErrno ? error : ENOMEM];
}

absl::Status error_status(absl::StatusCode code, const What& message) noexcept try {
  return {code, message.text()};
} catch (const std::bad_alloc&) {
  return {code, ""};  // abseil keeps a bare code inline.
}

void print_warning(const What& message) noexcept try {
  const std::string text = message.text();
  if (simulation != nullptr && simulation->keep_warning(text)) return;
  std::fputs(("fiberio: " + text + "\n").c_str(), stderr);
} catch (const std::bad_alloc&) {
  std::fputs("fiberio: there is no memory left to say what has gone wrong\n", stderr);
}

absl::Status to_status(const std::system_error& error) {
  return with_message(errno_status(error.code().value(), ""), error.what());
}

absl::Status with_message(const absl::Status& status, const std::string& message) {
  absl::Status result(status.code(), message);
  if (const auto error = status.GetPayload(kErrnoPayload)) result.SetPayload(kErrnoPayload, *error);
  return result;
}

std::string describe(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "something that is not a std::exception";
  }
}

}  // namespace detail
}  // namespace fiberio
