// Only send can be kept from waiting for a blocking socket, so the bytes are copied. They are
// looked at through tee, and leave the pipe only once they have been sent, so none is lost if the
// call ends early.

#include "hooks/fd/pipe_sender.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>

#include "hooks/real.h"
#include "io/pipe_ends.h"

namespace fiberio::detail::hooks {
namespace {

// Keeps two callers that share a pipe from both sending its first bytes. Nothing waits under it.
std::mutex& mutex_for_pipe(int fd) {
  static constinit std::array<std::mutex, 16> mutexes;
  struct stat file = {};
  fstat(fd, &file);
  return mutexes[file.st_ino % mutexes.size()];
}

class PipeSender {
 public:
  PipeSender(FdCall& pipe, FdCall& socket, const PipeEnds& scratch)
      : pipe_(pipe), socket_(socket), scratch_(scratch) {}

  std::optional<IoResult> send(std::size_t size, int flags) {
    std::size_t sent = 0;
    IoResult last;
    do {
      const int used_flags = flags | MSG_DONTWAIT | (sent == 0 ? 0 : MSG_NOSIGNAL);
      last = socket_.attempt([&] {
        const IoResult result = pipe_.attempt([&] { return send_piece(size - sent, used_flags); });
        return sent == 0 ? result : socket_.keep_error(result);
      });
      sent += last.value;
      if (last.value > 0) socket_.restart_timeout();
      if (last.would_block() && !pipe_is_empty_) {
        last = socket_.wait();
        if (!last.ok()) break;
      } else if (last.value == 0) {
        break;
      }
    } while (sent < size);
    if (sent > 0) return IoResult{.value = sent};
    return pipe_is_empty_ ? std::nullopt : std::optional(last);
  }

 private:
  using Piece = std::array<char, std::size_t{64} * 1024>;

  IoResult send_piece(std::size_t most, int flags) {
    const std::lock_guard guard(mutex_for_pipe(pipe_.fd()));
    const IoResult seen = IoResult::from_syscall(real::tee(
        pipe_.fd(), scratch_.writer.get(), std::min(most, piece_->size()), SPLICE_F_NONBLOCK));
    pipe_is_empty_ = seen.would_block();
    if (seen.value == 0) return seen;
    const IoResult sent =
        IoResult::from_syscall(real::send(socket_.fd(), piece_->data(), empty_scratch(), flags));
    if (sent.value > 0) {
      // A read would throw away the rest of a packet.
      real::splice(pipe_.fd(), nullptr, scratch_.writer.get(), nullptr, sent.value,
                   SPLICE_F_NONBLOCK);
      empty_scratch();
    }
    return sent;
  }

  // Moves what the scratch pipe holds to `piece_`, and returns its size. Unlike read, vmsplice does
  // not stop at the end of a packet.
  std::size_t empty_scratch() {
    const iovec room = {.iov_base = piece_->data(), .iov_len = piece_->size()};
    return IoResult::from_syscall(vmsplice(scratch_.reader.get(), &room, 1, SPLICE_F_NONBLOCK))
        .value;
  }

  FdCall& pipe_;
  FdCall& socket_;
  const PipeEnds& scratch_;
  const std::unique_ptr<Piece> piece_ = std::make_unique_for_overwrite<Piece>();
  bool pipe_is_empty_ = false;
};

}  // namespace

std::optional<IoResult> send_from_pipe(FdCall& pipe, FdCall& socket, std::size_t size,
                                       bool has_more) {
  if (const int error = socket.take_error()) return IoResult::failure(error);
  PipeEnds scratch;
  if (!scratch.open().ok()) return IoResult::failure(ENOMEM);
  return PipeSender(pipe, socket, scratch).send(size, has_more ? MSG_MORE : 0);
}

}  // namespace fiberio::detail::hooks
