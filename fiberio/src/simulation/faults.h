#pragma once

// Everything that goes wrong in a run is decided here, so that a run can be repeated with only some
// of it. A fault is named by its kind, and by how many chances of that kind came before it. Each
// kind has numbers of its own, so leaving out a lost datagram does not change what a crash does to
// the disk, nor the test's own choices.

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fiberio/runtime/clock.h>

#include "simulation/random.h"

namespace fiberio::detail {

struct Fault {
  enum class Kind : std::uint8_t {
    choice,     // random_below answers other than 0.
    silence,    // A crash tells the host's peers nothing.
    disk,       // A crash loses a name or tears or loses a write.
    unsent,     // A crash loses bytes that a socket had yet to deliver.
    loss,       // A datagram is lost.
    duplicate,  // A datagram comes twice.
    late,       // A packet or an offloaded call is slow.
    split,      // TCP delivers only some of the bytes that it could.
    count,
  };

  auto operator<=>(const Fault&) const = default;

  Kind kind;
  std::uint32_t index;
};

using FaultList = std::vector<Fault>;

// The text is as in "c3,c7,w0", or "none". parse_faults returns a sorted list.
std::string format_faults(const FaultList& faults);
std::optional<FaultList> parse_faults(std::string_view text);

class Faults {
 public:
  // With `only`, which is sorted and must outlive this, no other fault happens.
  Faults(std::uint64_t seed, const FaultList* only);

  // Begins the next chance of that kind, and returns the numbers to decide it by.
  SeededRandom roll(Fault::Kind kind) {
    Sequence& sequence = sequences_[static_cast<int>(kind)];
    ++sequence.chances;
    return SeededRandom(sequence.random.next());
  }
  // Call this if the last roll of that kind has come out as a fault. False if it is to be left out.
  bool inflict(Fault::Kind kind);
  // Both at once.
  bool strikes(Fault::Kind kind, double chance) {
    return roll(kind).with_chance(chance) && inflict(kind);
  }

  // For what varies in any run, and so is no fault.
  SeededRandom& jitter() { return jitter_; }
  // Up to a tenth of `longest`, unless it is late.
  std::chrono::nanoseconds delay(Duration longest);

  [[nodiscard]] const FaultList& inflicted() const { return inflicted_; }

 private:
  struct Sequence {
    SeededRandom random{0};
    std::uint32_t chances = 0;
  };

  SeededRandom jitter_;
  std::array<Sequence, static_cast<int>(Fault::Kind::count)> sequences_;
  const FaultList* only_;
  FaultList inflicted_;
};

}  // namespace fiberio::detail
