#include "simulation/history.h"

#include <absl/strings/str_cat.h>

namespace fiberio::detail {

void History::note_warning(Place host, std::string_view text) {
  std::string& kept = warnings_[traffic_.added % Recent::kSize];
  kept = text;
  note({.host = host, .text = "warns: @", .other = {kept.c_str()}});
}

void History::print(absl::FunctionRef<void(std::string_view)> write) const {
  std::uint64_t next_traffic = traffic_.oldest();
  std::uint64_t next_landmark = landmarks_.oldest();
  for (std::uint64_t expected = 0; expected < count_;) {
    const Entry* traffic = traffic_.at(next_traffic);
    const Entry* landmark = landmarks_.at(next_landmark);
    const bool is_landmark =
        traffic == nullptr || (landmark != nullptr && landmark->serial < traffic->serial);
    const Entry& entry =
        is_landmark ? *landmarks_.at(next_landmark++) : *traffic_.at(next_traffic++);
    if (entry.serial != expected) write("\n  ...");
    print(entry, write);
    expected = entry.serial + 1;
  }
}

void History::print(const Entry& entry, absl::FunctionRef<void(std::string_view)> write) const {
  const auto say = [&](const auto&... pieces) {
    const auto say_one = [&](const absl::AlphaNum& piece) { write({piece.data(), piece.size()}); };
    (say_one(pieces), ...);
  };
  const auto say_place = [&](Place place) {
    place.port != 0 ? say(place.name, ":", place.port) : say(place.name);
  };
  const std::int64_t micros = (entry.time - start_) / std::chrono::microseconds(1);
  say("\n  ", micros / 1'000'000, ".", absl::Dec(micros % 1'000'000, absl::kZeroPad6), " s  ");
  say_place(entry.event.host);
  say(" ");
  for (const char& each : std::string_view(entry.event.text)) {
    if (each == '@') {
      say_place(entry.event.other);
    } else if (each == '#') {
      say(entry.event.number);
    } else {
      write({&each, 1});
    }
  }
}

}  // namespace fiberio::detail
