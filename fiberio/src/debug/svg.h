#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "base/words.h"

namespace fiberio::detail {

// Writes a picture of boxes and text on white. Lengths are in pixels, from the top left.
class Svg {
 public:
  // `style` is the attributes that all text starts from, such as its font and colour.
  Svg(double width, double height, const char* style)
      : text_(absl::StrCat(R"(<svg xmlns="http://www.w3.org/2000/svg" width=")", width,
                           R"(" height=")", height, R"(" viewBox="0 0 )", width, " ", height, "\" ",
                           style, ">\n")) {
    box(0, 0, width, height, "#fff");
  }

  void box(double x, double y, double width, double height, const char* colour) {
    absl::StrAppend(&text_, R"(<rect x=")", x, R"(" y=")", y, R"(" width=")", width,
                    R"(" height=")", height, R"(" fill=")", colour, "\"/>\n");
  }

  // `anchor` says which part of the words is at x: "start", "middle" or "end".
  void text(double x, double y, std::string_view words, const char* anchor = "start",
            const char* colour = "inherit") {
    absl::StrAppend(&text_, R"(<text x=")", x, R"(" y=")", y, R"(" text-anchor=")", anchor,
                    R"(" fill=")", colour, "\">", escaped(words), "</text>\n");
  }

  // Whatever is drawn until end_group has the tooltip, and the attributes in `style`.
  void begin_group(std::string_view tooltip, const char* style = "") {
    absl::StrAppend(&text_, "<g", *style != '\0' ? " " : "", style, "><title>", escaped(tooltip),
                    "</title>\n");
  }
  void end_group() { text_ += "</g>\n"; }

  std::string finish() && { return std::move(text_) + "</svg>\n"; }

 private:
  static std::string escaped(std::string_view words) {
    return absl::StrReplaceAll(printable(words),
                               {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
  }

  std::string text_;
};

}  // namespace fiberio::detail
