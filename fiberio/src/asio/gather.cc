#include <cstddef>
#include <utility>

#include <fiberio/asio/detail/gather.h>

namespace fiberio::detail {

bool Gather::add(std::string_view piece) {
  // Buffers of both sizes come from the worker's cache.
  constexpr std::size_t kUsualBytes = 4096;
  constexpr std::size_t kMostBytes = std::size_t{64} * 1024;
  if (joined_.empty()) {
    joined_ = piece;
  } else if (!piece.empty()) {
    piece = piece.substr(0, kMostBytes - joined_.size());
    const std::size_t size = joined_.size() + piece.size();
    if (size > buffer_.capacity()) {
      IoBuffer larger(size <= kUsualBytes ? kUsualBytes : kMostBytes);
      joined_.copy(larger.data(), joined_.size());
      buffer_ = std::move(larger);
    }
    piece.copy(buffer_.data() + joined_.size(), piece.size());
    joined_ = {buffer_.data(), size};
  }
  return joined_.size() < kMostBytes;
}

}  // namespace fiberio::detail
