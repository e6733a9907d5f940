#pragma once

#include <cstdint>

namespace fiberio {

enum class Interest : std::uint8_t { read, write };

}  // namespace fiberio
