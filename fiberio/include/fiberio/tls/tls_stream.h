#pragma once

#include <memory>
#include <string>
#include <utility>

#include <fiberio/io/stream.h>

namespace fiberio::detail {
class TlsSession;
}

namespace fiberio::tls {

// An encrypted stream whose handshake is done. One fiber can read while another writes. It holds no
// buffer while it is idle.
//
// Beyond its transport's errors, a read fails with kDataLoss if the transport ends without the
// peer's close_notify, and any call with kAborted once the protocol has failed. An encrypted record
// cannot be taken back, so a write that fails while it waits for the transport counts as failing
// part-way, and some of it may have arrived.
class TlsStream final : public Stream {
 public:
  TlsStream(TlsStream&&) noexcept = default;
  TlsStream& operator=(TlsStream&& other) noexcept;
  // Closes without close_notify, so that a peer never takes an early return for the whole stream.
  // To end cleanly, call finish, close or shutdown_write first. Its session can be resumed either
  // way.
  ~TlsStream() override;

  absl::StatusOr<std::size_t> write(std::string_view data) override;
  absl::Status write_all(std::string_view data) override;
  // Sends close_notify, unless a write has failed, and shuts the transport down.
  absl::Status shutdown_write() override;
  // First sends close_notify, waiting up to five seconds for the peer; but not if a write is under
  // way or has failed, or if the caller is interrupted.
  void close() override;
  // Sends close_notify, and finishes the transport. Fails with errno ETIMEDOUT if there is no room
  // for that within five seconds.
  absl::Status finish() override;
  [[nodiscard]] std::size_t in_transit() const override;  // Counts encrypted bytes.

  // Empty if there is none.
  [[nodiscard]] std::string alpn() const;
  [[nodiscard]] std::string server_name() const;   // The client's SNI.
  [[nodiscard]] std::string peer_subject() const;  // Of its certificate, as in "CN=example.org".
  [[nodiscard]] std::string version() const;       // "TLSv1.3", say.
  // Whether the handshake resumed an earlier session. No certificate was sent then, and
  // peer_subject is that of the earlier one.
  [[nodiscard]] bool was_resumed() const;

 private:
  friend class Client;
  friend class Server;

  explicit TlsStream(std::shared_ptr<detail::TlsSession> session) : session_(std::move(session)) {}

  absl::StatusOr<std::size_t> read_some(std::span<char> buffer) override;
  absl::StatusOr<std::size_t> read_lazily(detail::LazyBuffer& buffer) override;
  absl::StatusOr<bool> check_readable(ReadCheck& check) override;

  std::shared_ptr<detail::TlsSession> session_;
};

}  // namespace fiberio::tls
