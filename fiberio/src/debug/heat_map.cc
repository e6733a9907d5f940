#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <absl/strings/str_cat.h>

#include <fiberio/debug/trace.h>

#include "base/words.h"
#include "debug/svg.h"

namespace fiberio::debug {
namespace {

using detail::Svg;

// Time runs across, from the first wakeup by a descriptor to the last. Each descriptor has a row,
// or shares one with its neighbours if there are too many.
class HeatMap {
 public:
  explicit HeatMap(const Trace& trace) : trace_(trace) {
    for (const Trace::Wake& wake : trace.wakes) {
      if (wake.cause.reason == Wakeup::Reason::io) wakes_.push_back(&wake);
    }
    if (!wakes_.empty()) count();
  }

  [[nodiscard]] std::string draw() const {
    const int bottom = kTop + (static_cast<int>(rows_.size()) * kRowHeight);
    Svg svg(kWidth, bottom + 64, R"(font-family="sans-serif" font-size="11" fill="#333")");
    svg.begin_group("", R"(font-size="15" font-weight="bold")");
    svg.text(kLeft, 22, "Descriptor readiness");
    svg.end_group();
    svg.text(kLeft, 39, summary());
    if (!rows_.empty()) {
      svg.box(kLeft, kTop, kColumns * kColumnWidth, bottom - kTop, "#f4f4f4");
      for (std::size_t index = 0; index < rows_.size(); ++index) draw_row(index, svg);
      draw_time_axis(bottom, svg);
      draw_legend(bottom + 36, svg);
    }
    return std::move(svg).finish();
  }

 private:
  static constexpr int kColumns = 100;
  static constexpr int kColumnsPerTick = 20;
  static constexpr std::size_t kMostRows = 64;
  static constexpr std::size_t kLongestLabel = 16;
  static constexpr int kColumnWidth = 7;
  static constexpr int kRowHeight = 13;
  static constexpr int kLeft = 170;
  static constexpr int kTop = 50;
  static constexpr int kWidth = kLeft + (kColumns * kColumnWidth) + 36;
  static constexpr std::array kShades = {"#fde7a9", "#fbc56b", "#f5963f",
                                         "#e05c2b", "#ae2a2d", "#641230"};

  struct Row {
    int first_fd = 0;
    int last_fd = 0;
    std::string_view fiber = {};  // NOLINT(readability-redundant-member-init)
    std::array<std::size_t, kColumns> counts = {};
  };

  void count() {
    start_ = wakes_.front()->time;
    column_time_ = ((wakes_.back()->time - start_) / kColumns) + std::chrono::nanoseconds(1);

    std::map<int, std::size_t> row_of;
    for (const Trace::Wake* wake : wakes_) row_of.emplace(wake->cause.fd, 0);
    descriptors_ = row_of.size();
    const std::size_t per_row = (descriptors_ + kMostRows - 1) / kMostRows;
    for (std::size_t dealt = 0; auto& [fd, row] : row_of) {
      if (dealt++ % per_row == 0) rows_.push_back({.first_fd = fd});
      rows_.back().last_fd = fd;
      row = rows_.size() - 1;
    }

    for (const Trace::Wake* wake : wakes_) {
      Row& row = rows_[row_of[wake->cause.fd]];
      if (wake->turn) row.fiber = trace_.turns[*wake->turn].name;
      most_ = std::max(most_, ++row.counts[(wake->time - start_) / column_time_]);
    }
  }

  [[nodiscard]] std::string summary() const {
    std::string text = rows_.empty() ? "No descriptor woke a fiber."
                                     : absl::StrCat("Wakeups: ", wakes_.size(),
                                                    ". Descriptors: ", descriptors_, ".");
    if (trace_.dropped == 0) return text;
    return absl::StrCat(text, " Earlier events dropped: ", trace_.dropped, ".");
  }

  // The least count that has the shade. The steps are even on a logarithmic scale.
  [[nodiscard]] std::size_t floor_of(std::size_t shade) const {
    const double step = std::pow(most_, static_cast<double>(shade) / kShades.size());
    return std::max(shade + 1, static_cast<std::size_t>(std::lround(step)));
  }

  // Returns null for a cell with no wakeups.
  [[nodiscard]] const char* shade_of(std::size_t count) const {
    if (count == 0) return nullptr;
    std::size_t shade = kShades.size() - 1;
    while (count < floor_of(shade)) --shade;
    return kShades[shade];
  }

  static std::string label_of(const Row& row) {
    if (row.first_fd != row.last_fd) return absl::StrCat("fd ", row.first_fd, " to ", row.last_fd);
    std::size_t size = std::min(row.fiber.size(), kLongestLabel);
    while (size > 0 && size < row.fiber.size() && (row.fiber[size] & 0xc0) == 0x80) --size;
    return absl::StrCat(std::string(row.fiber.substr(0, size)), size < row.fiber.size() ? "…" : "",
                        row.fiber.empty() ? "" : ", ", "fd ", row.first_fd);
  }

  void draw_row(std::size_t index, Svg& svg) const {
    const Row& row = rows_[index];
    const int y = kTop + (static_cast<int>(index) * kRowHeight);
    svg.begin_group(row.fiber);
    svg.text(kLeft - 6, y + kRowHeight - 3, label_of(row), "end");
    // Neighbours of one shade make one box.
    for (int column = 0, end = 0; column < kColumns; column = end) {
      const char* shade = shade_of(row.counts[column]);
      while (end < kColumns && shade_of(row.counts[end]) == shade) ++end;
      if (shade == nullptr) continue;
      svg.box(kLeft + (column * kColumnWidth), y, (end - column) * kColumnWidth, kRowHeight - 1,
              shade);
    }
    svg.end_group();
  }

  void draw_time_axis(int y, Svg& svg) const {
    for (int column = 0; column <= kColumns; column += kColumnsPerTick) {
      const int x = kLeft + (column * kColumnWidth);
      svg.box(x, y, 1, 4, "#333");
      svg.text(x, y + 16,
               column == 0 ? detail::in_words(start_) + " into the trace"
                           : "+" + detail::in_words(column * column_time_),
               "middle");
    }
  }

  void draw_legend(int y, Svg& svg) const {
    constexpr int kSpacing = 84;
    svg.text(kLeft - 6, y + 10, "wakeups per " + detail::in_words(column_time_), "end");
    for (std::size_t shade = 0; shade < kShades.size() && floor_of(shade) <= most_; ++shade) {
      const int x = kLeft + (static_cast<int>(shade) * kSpacing);
      const std::size_t least = floor_of(shade);
      const std::size_t most = shade + 1 < kShades.size() ? floor_of(shade + 1) - 1 : most_;
      svg.box(x, y, 12, 12, kShades[shade]);
      svg.text(x + 16, y + 10,
               least == most ? absl::StrCat(least) : absl::StrCat(least, "–", most));
    }
  }

  const Trace& trace_;
  std::vector<const Trace::Wake*> wakes_;
  std::vector<Row> rows_;
  std::size_t descriptors_ = 0;
  std::size_t most_ = 0;  // The highest count in any cell.
  std::chrono::nanoseconds start_{};
  std::chrono::nanoseconds column_time_{};
};

}  // namespace

std::string Trace::heat_map_svg() const { return HeatMap(*this).draw(); }

}  // namespace fiberio::debug
