#pragma once

#include <chrono>

namespace fiberio {

using TimePoint = std::chrono::steady_clock::time_point;

}  // namespace fiberio
