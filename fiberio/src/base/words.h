#pragma once

// Users' names, and times, as messages show them.

#include <chrono>
#include <string>
#include <string_view>

namespace fiberio::detail {

// Valid UTF-8 on one line: control characters and stray bytes become \xNN.
std::string printable(std::string_view text);
// printable, between double quotes, with those and backslashes escaped.
std::string in_quotes(std::string_view text);
// To three digits, as in "1.25 ms".
std::string in_words(std::chrono::nanoseconds duration);

}  // namespace fiberio::detail
