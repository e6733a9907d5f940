#include <algorithm>
#include <bit>
#include <cstring>

#include <absl/strings/str_cat.h>

#include <fiberio/io/buffered_reader.h>

#include "io/stream_errors.h"
#include "wait/waiter.h"

namespace fiberio {
namespace {

constexpr auto kNone = std::string_view::npos;
// A stream that keeps filling the buffer gets a larger one, up to this. Only a long record grows it
// further.
constexpr std::size_t kLargestRead = std::size_t{64} * 1024;

// The length of the longest end of `text` with which `delimiter` begins.
std::size_t overlap(std::string_view text, std::string_view delimiter) {
  std::size_t size = std::min(text.size(), delimiter.size());
  while (!text.ends_with(delimiter.substr(0, size))) --size;
  return size;
}

absl::Status too_long(const char* what, std::size_t limit) {
  return absl::ResourceExhaustedError(
      absl::StrCat(what, ": it is longer than the limit of ", limit, " bytes"));
}

}  // namespace

BufferedReader::~BufferedReader() {
  if (begin_ == end_) return;
  *leftover_ = {.data = std::move(data_), .begin = begin_, .end = end_};
  stream_->put_back(leftover_.release());
}

absl::StatusOr<std::string> BufferedReader::read_line() {
  constexpr const char* kWhat = "read a line";
  const absl::StatusOr<std::size_t> found = find("\n", "\r\n", kWhat);
  if (!found.ok()) return found.status();
  if (buffered().empty()) return ended(kWhat);
  const std::string_view line = buffered().substr(0, *found);
  const std::size_t size = line.size() - (*found != kNone && line.ends_with('\r') ? 1 : 0);
  if (size > limit_) return too_long(kWhat, limit_);
  return take(size, *found == kNone ? size : *found + 1);
}

absl::StatusOr<std::string> BufferedReader::read_until(std::string_view delimiter) {
  constexpr const char* kWhat = "read a delimited record";
  if (delimiter.empty()) return absl::InvalidArgumentError("read_until: the delimiter is empty");
  const absl::StatusOr<std::size_t> found = find(delimiter, delimiter, kWhat);
  if (!found.ok()) return found.status();
  if (*found == kNone) return ended(kWhat);
  if (*found > limit_) return too_long(kWhat, limit_);
  return take(*found, *found + delimiter.size());
}

absl::StatusOr<std::string> BufferedReader::read_exact(std::size_t count) {
  if (absl::Status status = detail::cancellation_point("read_exact"); !status.ok()) return status;
  while (buffered().size() < count) {
    const absl::StatusOr<std::size_t> size = fill();
    if (!size.ok()) return size.status();
    if (*size == 0) return ended("read_exact");
  }
  return take(count, count);
}

absl::StatusOr<std::size_t> BufferedReader::read(std::span<char> buffer) {
  if (buffer.empty()) return detail::empty_buffer_error("read");
  if (buffered().empty() && buffer.size() >= kSmallestCapacity) {
    release_if_empty();
    return stream_->read(buffer);
  }
  absl::Status status = buffered().empty() ? fill().status() : detail::cancellation_point("read");
  if (!status.ok()) return status;
  const std::size_t size = buffered().copy(buffer.data(), buffer.size());
  consume(size);
  release_if_empty();
  return size;
}

void BufferedReader::consume(std::size_t count) { begin_ += std::min(count, end_ - begin_); }

absl::StatusOr<std::size_t> BufferedReader::fill() {
  if (buffered().empty()) return fill_empty();
  if (end_ == data_.capacity()) make_room();
  absl::StatusOr<std::size_t> size = stream_->read(data_.span().subspan(end_));
  if (size.ok()) end_ += *size;
  return size;
}

absl::StatusOr<std::size_t> BufferedReader::fill_empty() {
  release_if_empty();
  if (leftover_ == nullptr) leftover_ = std::make_unique<Stream::Unread>();
  detail::LazyBuffer buffer(next_capacity_);
  absl::StatusOr<std::size_t> size = stream_->read_into(buffer);
  if (size.value_or(0) == 0) return size;
  data_ = buffer.take();
  end_ = *size;
  next_capacity_ = std::clamp(std::bit_ceil(2 * end_), kSmallestCapacity, kLargestRead);
  return size;
}

absl::StatusOr<std::size_t> BufferedReader::find(std::string_view delimiter,
                                                 std::string_view longest_ending,
                                                 const char* what) {
  if (absl::Status status = detail::cancellation_point(what); !status.ok()) return status;
  for (std::size_t searched = 0;;) {
    const std::string_view text = buffered();
    const std::size_t found =
        delimiter.size() == 1 ? text.find(delimiter[0], searched) : text.find(delimiter, searched);
    if (found != kNone) return found;
    searched = text.size() - overlap(text, longest_ending);
    if (searched > limit_) return too_long(what, limit_);
    const absl::StatusOr<std::size_t> size = fill();
    if (!size.ok()) return size.status();
    if (*size == 0) return kNone;
  }
}

std::string BufferedReader::take(std::size_t size, std::size_t consumed) {
  std::string record(buffered().substr(0, size));
  consume(consumed);
  release_if_empty();
  return record;
}

absl::Status BufferedReader::ended(const char* what) const {
  if (buffered().empty())
    return absl::OutOfRangeError(absl::StrCat(what, ": the stream has ended"));
  return absl::DataLossError(
      absl::StrCat(what, ": the stream ended after only ", buffered().size(), " bytes"));
}

void BufferedReader::make_room() {
  const std::string_view kept = buffered();
  std::size_t capacity = data_.capacity();
  if (capacity < kLargestRead || kept.size() > capacity / 2) {
    capacity *= 2;
  } else if (kept.size() <= kLargestRead / 2) {
    capacity = kLargestRead;
  }
  if (capacity != data_.capacity()) {
    detail::IoBuffer data(capacity);
    kept.copy(data.data(), kept.size());
    data_ = std::move(data);
  } else {
    std::memmove(data_.data(), kept.data(), kept.size());
  }
  begin_ = 0;
  end_ = kept.size();
}

// consume does not call this, so that a parser may consume a record before it uses the view.
void BufferedReader::release_if_empty() {
  if (begin_ != end_) return;
  data_.reset();
  begin_ = end_ = 0;
}

absl::Status detail::BufferedCase::expand(CaseParts& parts) {
  reader_->release_if_empty();
  return reader_->buffered().empty() ? StreamCase::expand(parts) : expand_as_ready(parts);
}

}  // namespace fiberio
