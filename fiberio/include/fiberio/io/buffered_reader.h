#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/io/detail/stream_case.h>
#include <fiberio/io/stream.h>

namespace fiberio {

namespace detail {
class BufferedCase;
}

// Reads lines, delimited records and exact counts from a stream, which must outlive it. For one
// fiber at a time.
//
// A call that fails consumes nothing: after a timeout the next call sees all that had arrived. At
// the end of the stream a call fails with kOutOfRange if nothing is left, and with kDataLoss if
// what is left is not a whole record.
//
// It holds memory only while it has bytes, so an idle connection costs none.
class BufferedReader {
 public:
  static constexpr std::size_t kDefaultLimit = std::size_t{64} * 1024;

  // A line or delimited record may have `limit` bytes, apart from its ending. A longer one fails
  // with kResourceExhausted as soon as that is certain, without waiting for its end.
  explicit BufferedReader(Stream& stream, std::size_t limit = kDefaultLimit)
      : stream_(&stream), limit_(limit) {}
  BufferedReader(const BufferedReader&) = delete;
  BufferedReader& operator=(const BufferedReader&) = delete;
  // Gives what is still buffered back to the stream.
  ~BufferedReader();

  // Returns the line without its LF or CRLF. The last line needs no ending.
  absl::StatusOr<std::string> read_line();
  // Returns the record without the delimiter, which must not be empty.
  absl::StatusOr<std::string> read_until(std::string_view delimiter);
  // The limit does not apply, but memory grows only as the bytes arrive.
  absl::StatusOr<std::string> read_exact(std::size_t count);
  // As Stream::read.
  absl::StatusOr<std::size_t> read(std::span<char> buffer);

  // These three are for parsing in place. The view lasts until the next call.
  [[nodiscard]] std::string_view buffered() const { return {data_.data() + begin_, end_ - begin_}; }
  void consume(std::size_t count);
  // Waits for more, and says how much came; 0 means the end.
  absl::StatusOr<std::size_t> fill();

 private:
  friend class detail::BufferedCase;
  static constexpr std::size_t kSmallestCapacity = 4096;

  // Returns the position of the delimiter, or npos at the end of the stream. Bytes that may be the
  // start of `longest_ending` do not yet count towards the limit.
  absl::StatusOr<std::size_t> find(std::string_view delimiter, std::string_view longest_ending,
                                   const char* what);
  std::string take(std::size_t size, std::size_t consumed);
  [[nodiscard]] absl::Status ended(const char* what) const;
  absl::StatusOr<std::size_t> fill_empty();
  void make_room();
  void release_if_empty();

  Stream* stream_;
  std::size_t limit_;
  detail::IoBuffer data_;
  std::unique_ptr<Stream::Unread> leftover_;  // Made beforehand, since the destructor cannot fail.
  std::size_t next_capacity_ = kSmallestCapacity;  // For when it next starts from empty.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

namespace detail {

class BufferedCase : public StreamCase {
 public:
  explicit BufferedCase(BufferedReader& reader) : StreamCase(*reader.stream_), reader_(&reader) {}
  absl::Status expand(CaseParts& parts) final;

 private:
  BufferedReader* reader_;
};

}  // namespace detail

// A case for select: as on_readable for the stream, and also ready while any bytes are buffered.
// Then `read` would not wait, but read_line may, for the rest of its line.
template <class Handler = detail::NoHandler>
auto on_readable(BufferedReader& reader, Handler handler = {}) {
  return detail::Handled<detail::BufferedCase, Handler>(std::move(handler), reader);
}

}  // namespace fiberio
