#include "streams/splice_pipe.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/simulation.h"
#include "io/blocking_file.h"
#include "io/descriptor_stream.h"
#include "io/socket_option.h"
#include "runtime/runtime_state.h"

namespace fiberio::detail {

// Keeps an empty pipe for each worker, and lends out a bounded number. Thread-safe.
class PipePool final : public Service {
 public:
  static constexpr Kind kKind = Kind::pipes;

  explicit PipePool(const RuntimeState& runtime) : most_kept_(runtime.worker_count()) {}

  // The result is empty if there is none to spare. Call give_back in any case.
  PipeEnds take() {
    SpinGuard guard(lock_);
    ++borrowers_;
    if (kept_count_ > 0) return std::move(kept_[--kept_count_]);
    if (borrowers_ > kMostPipes) return {};
    guard.unlock();
    PipeEnds ends;
    if (!ends.open(O_NONBLOCK).ok()) return {};
    fcntl(ends.reader.get(), F_SETPIPE_SZ, SplicePipe::kCapacity);  // A smaller one works too.
    return ends;
  }

  // Takes the ends, unless it has enough.
  void give_back(PipeEnds& ends) {
    const SpinGuard guard(lock_);
    --borrowers_;
    if (ends.reader && kept_count_ < std::min(most_kept_, kMostPipes)) {
      kept_[kept_count_++] = std::move(ends);
    }
  }

 private:
  static constexpr int kMostPipes = 16;

  const int most_kept_;
  SpinLock lock_;
  int borrowers_ ABSL_GUARDED_BY(lock_) = 0;
  int kept_count_ ABSL_GUARDED_BY(lock_) = 0;
  std::array<PipeEnds, kMostPipes> kept_ ABSL_GUARDED_BY(lock_);
};

// Neither syscall has a flag like MSG_DONTWAIT, so the socket itself must be non-blocking.
DescriptorStream* as_spliceable(Stream& stream) {
  DescriptorStream* socket = stream.as_descriptor_stream();
  if (socket == nullptr || !socket->target().is_socket()) return nullptr;
  if (simulation != nullptr) return nullptr;  // It has no pipes.
  const bool is_tcp = socket->target().kind == StreamTarget::Kind::tcp;
  // connect and accept make non-blocking sockets, so only an adopted one has to be asked.
  if (is_tcp && !socket->target().is_shared) return socket;
  const FdRef ref = socket->descriptor().ref();
  const FdUse use(ref);
  if (!use || is_blocking(ref.fd)) return nullptr;
  const bool is_byte_stream = is_tcp || (socket_option(ref.fd, SO_DOMAIN) == AF_UNIX &&
                                         socket_option(ref.fd, SO_TYPE) == SOCK_STREAM);
  return is_byte_stream ? socket : nullptr;
}

SplicePipe::SplicePipe() {
  const FiberState* fiber = FiberState::current();
  if (fiber == nullptr) return;
  pool_ = &RuntimeState::of(fiber->host()).service<PipePool>();
  ends_ = pool_->take();
}

SplicePipe::~SplicePipe() {
  if (size_ > 0) ends_ = {};
  if (pool_ != nullptr) pool_->give_back(ends_);
}

IoResult SplicePipe::fill_from(int fd, off_t* offset, std::size_t most) {
  const IoResult result =
      IoResult::from_syscall(libc.splice(fd, offset, ends_.writer.get(), nullptr,
                                         std::min(most, kCapacity - size_), SPLICE_F_NONBLOCK));
  size_ += result.value;
  return result;
}

absl::Status SplicePipe::drain_to(DescriptorStream& socket, Progress on_progress) {
  const int fd = socket.descriptor().ref().fd;
  while (size_ > 0) {
    const absl::StatusOr<std::size_t> written = write_by(socket, size_, [&] {
      return IoResult::from_syscall(
          libc.splice(ends_.reader.get(), nullptr, fd, nullptr, size_, SPLICE_F_NONBLOCK));
    });
    if (!written.ok()) return written.status();
    size_ -= *written;
    on_progress(*written);
  }
  return absl::OkStatus();
}

void SplicePipe::put_back(Stream& source) noexcept try {
  if (size_ == 0) return;
  const IoBuffer bytes(size_);
  // A read takes all that a pipe has.
  if (libc.read(ends_.reader.get(), bytes.data(), size_) != static_cast<ssize_t>(size_)) {
    return source.close();
  }
  source.unread({bytes.data(), std::exchange(size_, 0)});
} catch (const std::bad_alloc&) {
  source.close();
}

}  // namespace fiberio::detail
