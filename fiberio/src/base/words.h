#pragma once

// Formats the names that users give, and durations, for messages and reports.

#include <chrono>
#include <string>
#include <string_view>

namespace fiberio::detail {

// Returns valid UTF-8 on one line: control characters and stray bytes become \xNN.
std::string printable(std::string_view text);
// Returns printable text between double quotes, with quotes and backslashes in it escaped.
std::string in_quotes(std::string_view text);
// Returns a duration to three digits, as in "1.25 ms".
std::string in_words(std::chrono::nanoseconds duration);

}  // namespace fiberio::detail
