#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include <absl/status/status.h>

#include <fiberio/io/stream.h>

namespace fiberio {

struct Watermarks {
  std::size_t high = std::size_t{256} * 1024;
  std::size_t low = high / 4;
};

// Lets any fibers and threads write to a stream without waiting for its peer, up to a point. A
// fiber of its own does the writing, and sends all that has gathered meanwhile in one call. An
// empty queue holds no buffer and no fiber.
//
// Once `high` bytes are unsent the queue is full, and it stays so until only `low` are. A message
// is taken whole or not at all, so the queue holds less than `high` plus one message. After the
// stream fails, every call returns that error.
class WriteQueue {
 public:
  // For a fiber, whose priority, group and hooks the writing has. Throws std::invalid_argument
  // unless low < high. The stream must outlive the queue, and have no other writer.
  explicit WriteQueue(Stream& stream, Watermarks marks = {});
  WriteQueue(const WriteQueue&) = delete;
  WriteQueue& operator=(const WriteQueue&) = delete;
  // Flushes for as long as the peer takes bytes. If it is interrupted, or the peer takes nothing
  // for five seconds, it drops the rest and closes the stream; the latter is printed to standard
  // error. Call flush first to get the result. Every other call must have returned.
  ~WriteQueue();

  // Queues a copy of the data. While the queue is full it waits, and waiting writes go in in
  // arrival order. If there is no memory for the copy or the fiber, it fails with errno ENOMEM and
  // the queue goes on.
  absl::Status write(std::string_view data);
  // Ignores interruption, and fails with kResourceExhausted while the queue is full.
  absl::Status try_write(std::string_view data);

  // Waits until the stream has taken all that was queued before the call.
  absl::Status flush();

  [[nodiscard]] std::size_t unsent() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fiberio
