#include "debug/folding.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

namespace fiberio::detail {
namespace {

enum class Owner : std::uint8_t {
  program,
  invoker,  // It calls a function of the program's, which is often inlined into it.
  interface,
  machinery,
};

Owner owner_of(std::string_view function) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto each) { return function.starts_with(each); });
  };
  const auto has = [&](std::string_view part) { return function.find(part) != function.npos; };
  if (starts_with_any({"fiberio::detail::TaskFor<", "fiberio::detail::ScopeChildFor<",
                       "fiberio::detail::status_of<", "std::invoke<", "std::__invoke"}) ||
      (function.starts_with("absl::") &&
       (has("::internal_any_invocable::") || has("::functional_internal::")))) {
    return Owner::invoker;
  }
  if (!function.starts_with("fiberio::")) return Owner::program;
  function.remove_prefix(std::string_view("fiberio::").size());
  if (starts_with_any({"detail::", "(anonymous namespace)::", "this_fiber::(anonymous"})) {
    return Owner::machinery;
  }
  // A program may have a namespace of its own in there. Classes begin with a capital.
  const std::string_view first = function.substr(0, function.find_first_of(":(<"));
  const bool is_namespace = function.substr(first.size()).starts_with("::") && !first.empty() &&
                            absl::ascii_islower(first.front());
  return is_namespace && !starts_with_any({"this_fiber::", "debug::", "tls::", "testing::"})
             ? Owner::program
             : Owner::interface;
}

}  // namespace

std::string describe_folded(Symbolizer& symbolizer, std::span<const std::uintptr_t> frames) {
  std::vector<Owner> owners;
  for (const std::uintptr_t address : frames)
    owners.push_back(owner_of(symbolizer.describe(address)));

  std::string text;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    // The innermost frame comes first.
    const Owner callee = index > 0 ? owners[index - 1] : Owner::machinery;
    const Owner caller = index + 1 < frames.size() ? owners[index + 1] : Owner::machinery;
    const std::string& line = symbolizer.describe(frames[index]);
    if (owners[index] == Owner::program ||
        (owners[index] == Owner::interface && caller <= Owner::invoker)) {
      absl::StrAppend(&text, "    at ", line, "\n");
    } else if (owners[index] == Owner::invoker && callee > Owner::invoker) {
      absl::StrAppend(&text, "    at an inlined function", line.substr(line.rfind(" [")), "\n");
    }
  }
  if (text.empty()) return symbolizer.describe(frames);
  if (frames.size() == Backtrace::kMostFrames) text += "    and perhaps more\n";
  return text;
}

}  // namespace fiberio::detail
