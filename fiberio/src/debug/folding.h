#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "debug/backtrace.h"

namespace fiberio::detail {

// As Symbolizer::describe, without fiberio's own frames. It keeps each public function that the
// program has called, and each frame into which the program's code may have been inlined.
std::string describe_folded(Symbolizer& symbolizer, std::span<const std::uintptr_t> frames);

}  // namespace fiberio::detail
