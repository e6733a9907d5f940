#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <system_error>

#include <absl/status/status.h>

#include <fiberio/reactor/detail/io_result.h>

namespace fiberio::detail {

inline bool is_interruption(Outcome outcome) { return outcome >= Outcome::cancelled; }

// The interruption that the status reports, or ok if fiberio did not make it as one. The code alone
// does not tell: a remote server can answer kCancelled too.
Outcome interruption_in(const absl::Status& status);
inline bool is_interruption(const absl::Status& status) {
  return interruption_in(status) != Outcome::ok;
}

// Names an operation and its target, for an error's message. It refers to some text, or to a
// function that makes the text, so it is only for parameters.
class What {
 public:
  // NOLINTBEGIN(google-explicit-constructor): it stands in for the text.
  template <std::convertible_to<std::string_view> Text>
  What(const Text& text) : text_(text) {}
  template <std::invocable Make>
  What(const Make& make)
      : maker_(&make), call_([](const void* maker) -> std::string {
          return (*static_cast<const Make*>(maker))();
        }) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] std::string text() const {
    return call_ != nullptr ? call_(maker_) : std::string(text_);
  }

 private:
  std::string_view text_;
  const void* maker_ = nullptr;
  std::string (*call_)(const void*) = nullptr;
};

// If it is set, each status that reports an interruption is made only after a call of this.
extern constinit std::atomic<void (*)()> before_reporting_interruption;

// These work when memory has run out. The status then keeps its code and its errno, and loses some
// or all of its message.
[[gnu::cold]] absl::Status interruption_status(Outcome outcome, const What& what) noexcept;
[[gnu::cold]] absl::Status errno_status(int error, const What& what) noexcept;
[[gnu::cold]] absl::Status error_status(absl::StatusCode code, const What& message) noexcept;

[[gnu::cold]] absl::Status to_status(const std::system_error& error);

// As interruption_status, for an operation that a string literal names. Such a status is made once
// and shared, so failing with it allocates nothing.
absl::Status shared_interruption_status(Outcome outcome, const char* literal) noexcept;

inline absl::Status to_status(Outcome outcome, const char* literal) {
  return is_interruption(outcome) ? shared_interruption_status(outcome, literal) : absl::OkStatus();
}

inline absl::Status to_status(IoResult result, const What& what) {
  if (result.ok()) return absl::OkStatus();
  return result.error != 0 ? errno_status(result.error, what)
                           : interruption_status(result.outcome, what);
}

// The same code and errno.
absl::Status with_message(const absl::Status& status, const std::string& message);

// For a wait that is part of a larger operation: words its interruption as that operation's.
inline absl::Status reworded(absl::Status status, const What& what) {
  const Outcome outcome = interruption_in(status);
  if (outcome == Outcome::ok) return status;
  return interruption_status(outcome, what);
}

// Prints "fiberio: MESSAGE" as a line on standard error, for what has no caller to hear of it.
void print_warning(const What& message) noexcept;

// An exception's message.
std::string describe(const std::exception_ptr& exception);

}  // namespace fiberio::detail
