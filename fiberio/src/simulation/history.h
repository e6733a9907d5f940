#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <absl/functional/function_ref.h>

#include <fiberio/runtime/clock.h>

namespace fiberio::detail {

// The last things that happened on the hosts, for the report of a failure. To note one costs a few
// stores; it is put into words only if it is printed.
class History {
 public:
  // A host with a port or without, or a path. The name must last as long as the History.
  struct Place {
    const char* name = nullptr;
    std::uint16_t port = 0;
  };
  // It reads as the host and then `text`, in which @ stands for `other` and # for `number`.
  struct Event {
    Place host;
    const char* text = nullptr;
    Place other = {};  // NOLINT(readability-redundant-member-init): callers may omit it.
    std::uint64_t number = 0;
  };

  explicit History(const TimePoint& clock) : clock_(clock), start_(clock) {}

  void note(const Event& event) { traffic_.add({event, clock_, count_++}); }
  // Crashes and the like are kept apart, so that traffic does not push them out.
  void note_landmark(const Event& event) { landmarks_.add({event, clock_, count_++}); }
  void note_warning(Place host, std::string_view text);

  [[nodiscard]] bool is_empty() const { return count_ == 0; }
  // Gives the text piece by piece, with a line break before each event. It does not allocate.
  void print(absl::FunctionRef<void(std::string_view)> write) const;

 private:
  struct Entry {
    Event event;
    TimePoint time;
    std::uint64_t serial = 0;
  };
  struct Recent {
    static constexpr std::uint64_t kSize = 16;

    void add(const Entry& entry) { entries[added++ % kSize] = entry; }
    [[nodiscard]] std::uint64_t oldest() const { return added > kSize ? added - kSize : 0; }
    [[nodiscard]] const Entry* at(std::uint64_t index) const {
      return index < added ? &entries[index % kSize] : nullptr;
    }

    std::array<Entry, kSize> entries;
    std::uint64_t added = 0;
  };

  void print(const Entry& entry, absl::FunctionRef<void(std::string_view)> write) const;

  const TimePoint& clock_;
  const TimePoint start_;
  std::uint64_t count_ = 0;
  Recent traffic_;
  Recent landmarks_;
  std::array<std::string, Recent::kSize>
      warnings_;  // Each is for the entry of traffic_ at its index.
};

}  // namespace fiberio::detail
