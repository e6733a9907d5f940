#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "compare/output.h"
#include "debug/svg.h"

namespace fiberio::bench {
namespace {

// In pixels.
constexpr double kMargin = 16;
constexpr double kLineHeight = 22;
constexpr double kBarHeight = 12;
constexpr double kFirstLine = 92;
constexpr double kBarsLeft = 384;
constexpr double kBarUnit = 140;  // The length of a ratio of 1.
constexpr double kLongestRatio = 2;
constexpr double kRatiosRight = kBarsLeft + (kLongestRatio * kBarUnit) + 56;
constexpr double kChartWidth = kRatiosRight + 316;

constexpr const char* kInk = "#1f2328";
constexpr const char* kFaint = "#656d76";
constexpr const char* kMetColor = "#2b6cb0";
constexpr const char* kMissedColor = "#c2570c";

double x_of(double ratio) { return kBarsLeft + (kBarUnit * std::clamp(ratio, 0.0, kLongestRatio)); }

void draw_verdict(const Verdict& verdict, double baseline, detail::Svg& svg) {
  const char* color = verdict.met() ? kMetColor : kMissedColor;
  std::string figures =
      absl::StrCat(format_figure(verdict.entry->median), " ", verdict.line->row.unit, "; ");
  if (verdict.reference == nullptr) {
    absl::StrAppend(&figures, "at most ", verdict.limit());
  } else {
    absl::StrAppend(&figures, verdict.reference->contender, " ",
                    format_figure(verdict.reference->median));
    const double top = baseline - kBarHeight + 2;
    svg.box(kBarsLeft, top, x_of(*verdict.measured) - kBarsLeft, kBarHeight, color);
    svg.box(x_of(verdict.target().at_most) - 1, top - 3, 2, kBarHeight + 6, kInk);
    svg.text(kRatiosRight, baseline, format_figure(verdict.measured), "end", color);
  }
  svg.text(kBarsLeft - 10, baseline, verdict.label(), "end");
  svg.text(kRatiosRight + 10, baseline, verdict.result(), "start", color);
  svg.text(kChartWidth - kMargin, baseline, figures, "end", kFaint);
}

}  // namespace

void print_chart(std::span<const Line> lines, std::ostream& out) {
  const std::vector<Verdict> verdicts = judge(lines);
  const double body = kLineHeight * static_cast<double>(verdicts.size());
  detail::Svg svg(kChartWidth, kFirstLine + body,
                  R"(font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328")");
  svg.text(kMargin, 24, "fiberio's cost as a ratio to that of the best peer, or of the floor");
  svg.text(kMargin, 42, "Shorter is better. A black mark is the target. Bars stop at 2.", "start",
           kFaint);
  for (const double ratio : {0.0, 0.5, 1.0, 1.5, kLongestRatio}) {
    svg.text(x_of(ratio), kFirstLine - kLineHeight, absl::StrCat(ratio), "middle", kFaint);
    svg.box(x_of(ratio), kFirstLine - 16, 1, body, ratio == 1 ? kFaint : "#d8dee4");
  }
  double baseline = kFirstLine;
  for (const Verdict& verdict : verdicts) {
    draw_verdict(verdict, baseline, svg);
    baseline += kLineHeight;
  }
  out << std::move(svg).finish();
}

}  // namespace fiberio::bench
