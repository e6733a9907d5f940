#include "base/words.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

namespace fiberio::detail {
namespace {

// The length of the printable character that the text starts with, or zero.
std::size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3f);
  }
  // Below these lie the C1 controls and overlong forms.
  constexpr std::array<char32_t, 3> kLeast = {0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool is_barred_from_xml = code == 0xfffe || code == 0xffff;
  const bool is_valid = code >= kLeast[length - 2] && code <= 0x10ffff && !is_surrogate;
  return is_valid && !is_barred_from_xml ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_prefix(text);
    if (length == 0) absl::StrAppend(&result, "\\x", absl::Hex(text[0], absl::kZeroPad2));
    result += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  const std::string escaped =
      absl::StrReplaceAll(std::string(text), {{"\"", "\\\""}, {"\\", "\\\\"}});
  return absl::StrCat("\"", printable(escaped), "\"");
}

std::string in_words(std::chrono::nanoseconds duration) {
  constexpr std::array kUnits = {" ns", " us", " ms", " s"};
  std::int64_t step = 1;
  while (duration.count() / step >= 1000 && step < 1'000'000'000) step *= 10;
  auto amount = static_cast<double>(duration.count() - (duration.count() % step));
  std::size_t unit = 0;
  for (; amount >= 1000 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return absl::StrCat(amount, kUnits[unit]);
}

}  // namespace fiberio::detail
