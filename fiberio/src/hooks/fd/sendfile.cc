// sendfile has no flag to keep it from blocking, so for a blocking socket it becomes reads of the
// file and sends. Only what has been sent moves the offset.

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "hooks/fd/transfer.h"
#include "hooks/real.h"
#include "io/fd_operation.h"

namespace fiberio::detail::hooks {
namespace {

struct alignas(4096) FilePiece {  // As O_DIRECT needs.
  std::array<char, std::size_t{64} * 1024> bytes;
};

IoResult send_piece(FdCall& call, iovec part, bool is_first) {
  const msghdr message = message_of(&part, 1);
  if (is_first) {
    return send_to_socket(call, message, 0,
                          [&](int flags) { return real::sendmsg(call.fd(), &message, flags); });
  }
  call.restart_timeout();  // As the kernel does for each piece.
  Remainder rest({&part, 1});
  send_rest(call, message, 0, rest);
  return {.value = rest.done()};
}

IoResult copy_to_socket(FdCall& call, FdRef source, off_t* offset, std::size_t size) {
  const auto piece = std::make_unique_for_overwrite<FilePiece>();
  const off_t start = offset != nullptr ? *offset : lseek(source.fd, 0, SEEK_CUR);
  std::size_t sent = 0;
  IoResult last;
  for (bool is_whole = true; is_whole && sent < size; sent += last.value) {
    const std::size_t wanted = std::min(size - sent, piece->bytes.size());
    last = call_on(source, [&] {
      return pread(source.fd, piece->bytes.data(), wanted, start + static_cast<off_t>(sent));
    });
    const std::size_t filled = last.value;
    if (filled == 0) break;
    last = send_piece(call, {.iov_base = piece->bytes.data(), .iov_len = filled}, sent == 0);
    is_whole = last.value == filled;
  }
  if (sent == 0) return last;
  const off_t end = start + static_cast<off_t>(sent);
  if (offset != nullptr) {
    *offset = end;
  } else {
    call_on(source, [&] { return lseek(source.fd, end, SEEK_SET); });
  }
  return {.value = sent};
}

IoResult send_file(FdCall& call, int from, off_t* offset, std::size_t size) {
  const auto plain = [&] { return real::sendfile(call.fd(), from, offset, size); };
  const FileKind target = kind_of_file(call.fd());
  if ((target != FileKind::socket && target != FileKind::pipe) || !call.is_blocking() ||
      (call.status_flags() & O_ACCMODE) == O_RDONLY || kind_of_file(from) != FileKind::storage) {
    call.forbid_yield();
    return IoResult::from_syscall(plain());
  }
  const FdRef source = FdState::borrow(from);
  if (source.context == nullptr) return kNotOpen;
  // Into a pipe, it moves only what there is room for.
  if (target == FileKind::pipe) {
    return call.retry_alone([&] {
      const IoResult ready = probe(call.fd(), Direction::write);
      return ready.ok() ? call_on(source, plain) : ready;
    });
  }
  // The kernel checks the arguments.
  const IoResult checked = IoResult::from_syscall(real::sendfile(call.fd(), from, offset, 0));
  return checked.ok() ? copy_to_socket(call, source, offset, std::min(size, kMostBytes)) : checked;
}

}  // namespace

FIBERIO_WORKER_HOOK(ssize_t, sendfile, (to, from, offset, size), int to, int from, off_t* offset,
                    size_t size) {
  const HookedFiber fiber(IsCancellationPoint::no);
  if (!fiber || size == 0 || size > SSIZE_MAX) {
    return real::sendfile(to, from, offset, size);
  }
  return FdCall::make(*fiber, to, Direction::write,
                      [&](FdCall& call) { return send_file(call, from, offset, size); });
}

FIBERIO_EXPORT(ssize_t, sendfile64, int to, int from, off64_t* offset, size_t size) {
  return hook_sendfile(to, from, offset, size);
}

}  // namespace fiberio::detail::hooks
