#pragma once

#include <cstdint>
#include <string_view>

#include "support/posix.h"

namespace fiberio::bench {

// Receives `period` that many times over from `source`, and checks every byte. Given a `sink`, it
// meanwhile sends the same there. It polls without sleeping, so the server never pays for waking
// it.
void receive_repeated(std::string_view period, std::int64_t times, const UniqueFd& source,
                      const UniqueFd* sink = nullptr);

}  // namespace fiberio::bench
