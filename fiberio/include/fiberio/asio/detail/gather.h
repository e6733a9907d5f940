#pragma once

#include <string_view>

#include <fiberio/io/detail/io_buffer.h>

namespace fiberio::detail {

// Joins the pieces of one write, up to 64 KiB, so that they make one syscall or one TLS record on
// any stream. A lone piece is not copied. write_vectored would copy none, but if it is interrupted
// it does not say how much it wrote.
class Gather {
 public:
  // Returns whether there is room for more. The piece must outlive this object.
  bool add(std::string_view piece);
  [[nodiscard]] std::string_view joined() const { return joined_; }

 private:
  std::string_view joined_;
  IoBuffer buffer_;
};

}  // namespace fiberio::detail
