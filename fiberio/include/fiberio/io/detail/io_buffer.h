#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace fiberio::detail {

// Memory for bytes on their way in or out. Whole pages come from a cache in the caller's worker, so
// a connection can take a buffer for each request, and the connections of one worker share a few
// that stay in the processor's cache. Any thread may free one.
class IoBuffer {
 public:
  IoBuffer() = default;
  // The capacity may be rounded up, and the bytes are not initialised. Throws std::bad_alloc.
  explicit IoBuffer(std::size_t capacity);
  IoBuffer(IoBuffer&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  IoBuffer& operator=(IoBuffer&& other) noexcept {
    IoBuffer former(std::move(other));
    std::swap(bytes_, former.bytes_);
    return *this;
  }
  ~IoBuffer() { reset(); }

  explicit operator bool() const { return bytes_.data() != nullptr; }
  [[nodiscard]] char* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t capacity() const { return bytes_.size(); }
  [[nodiscard]] std::span<char> span() const { return bytes_; }

  void reset() {
    if (*this) free(std::exchange(bytes_, {}));
  }

 private:
  static void free(std::span<char> bytes) noexcept;

  std::span<char> bytes_;
};

// Where a read puts its bytes. The read calls get only when there may be some, and release before
// it waits, so an idle connection holds no memory.
class LazyBuffer {
 public:
  explicit LazyBuffer(std::size_t size) : size_(size) {}
  // Stands for memory that the caller has already.
  explicit LazyBuffer(std::span<char> fixed) : data_(fixed.data()), size_(fixed.size()) {}

  [[nodiscard]] std::size_t size() const { return size_; }

  // Throws std::bad_alloc.
  std::span<char> get() {
    if (data_ == nullptr) {
      owned_ = IoBuffer(size_);
      data_ = owned_.data();
    }
    return {data_, size_};
  }
  void release() { take(); }
  // The result is empty unless get has taken memory.
  IoBuffer take() {
    if (owned_) data_ = nullptr;
    return std::move(owned_);
  }

 private:
  char* data_ = nullptr;
  const std::size_t size_;
  IoBuffer owned_;
};

}  // namespace fiberio::detail
