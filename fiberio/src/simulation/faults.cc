#include "simulation/faults.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace fiberio::detail {
namespace {

constexpr absl::string_view kLetterOfKind = "cqwuldts";
constexpr std::uint64_t kDelaysPerLateOne = 16;

}  // namespace

std::string format_faults(const FaultList& faults) {
  std::string text;
  for (const Fault fault : faults) {
    absl::StrAppend(&text, text.empty() ? "" : ",",
                    kLetterOfKind.substr(static_cast<int>(fault.kind), 1), fault.index);
  }
  return text.empty() ? "none" : text;
}

std::optional<FaultList> parse_faults(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  FaultList faults;
  for (const absl::string_view word :
       absl::StrSplit(lower, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    if (word == "none") continue;
    const std::size_t kind = kLetterOfKind.find(word.front());
    std::uint32_t index = 0;
    if (kind == absl::string_view::npos || !absl::SimpleAtoi(word.substr(1), &index)) return {};
    faults.push_back({.kind = static_cast<Fault::Kind>(kind), .index = index});
  }
  std::ranges::sort(faults);
  return faults;
}

Faults::Faults(std::uint64_t seed, const FaultList* only) : jitter_(seed), only_(only) {
  for (Sequence& sequence : sequences_) sequence.random = SeededRandom(jitter_.next());
}

bool Faults::inflict(Fault::Kind kind) {
  const Fault fault = {.kind = kind, .index = sequences_[static_cast<int>(kind)].chances - 1};
  if (only_ != nullptr && !std::ranges::binary_search(*only_, fault)) return false;
  inflicted_.push_back(fault);
  return true;
}

std::chrono::nanoseconds Faults::delay(Duration longest) {
  const std::uint64_t most = longest.nanoseconds().count();
  if (most == 0) return {};
  const std::uint64_t usual = jitter_.below((most / 10) + 1);
  SeededRandom random = roll(Fault::Kind::late);
  const bool is_late = random.one_in(kDelaysPerLateOne) && inflict(Fault::Kind::late);
  return std::chrono::nanoseconds(is_late ? 1 + random.below(most) : usual);
}

}  // namespace fiberio::detail
