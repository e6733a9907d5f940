#pragma once

#include <cerrno>
#include <string>
#include <utility>

#include <fiberio/fiberio.h>

#include "resp.h"
#include "session.h"

namespace example {

// The replies to pipelined requests go out together, unless they outgrow this.
inline constexpr std::size_t kBatchBytes = 64 * 1024;
// An idle client keeps room for a request of no more words than this.
inline constexpr std::size_t kUsualWords = 8;

// Returns OK at the end of the input, or after refusing a request that it cannot parse.
inline absl::Status converse(fiberio::TcpStream& client, Store& store, Broker& broker) {
  fiberio::BufferedReader reader(client);
  Session session(client, store, broker);
  resp::Words request;
  while (true) {
    const absl::StatusOr<std::size_t> size = resp::parse_request(reader.buffered(), request);
    if (size.ok()) {
      session.execute(request);
      reader.consume(*size);
      if (session.gathered() < kBatchBytes) continue;
    } else if (!absl::IsOutOfRange(size.status())) {
      session.put_error("Protocol error: " + std::string(size.status().message()));
      return session.flush();
    }

    if (absl::Status queued = session.queue_replies(); !queued.ok()) return queued;
    if (size.ok()) continue;
    if (request.capacity() > kUsualWords) request = resp::Words();
    const absl::StatusOr<std::size_t> received = reader.fill();
    if (!received.ok() || *received == 0) return received.status();
  }
}

inline absl::Status run(fiberio::TcpListener& listener, fiberio::ServeOptions options = {}) {
  Store store;
  Broker broker;
  const auto handle = [&](fiberio::TcpStream& client) {
    absl::Status status = converse(client, store, broker);
    // Nothing but Outbox::push closes the stream.
    if (fiberio::errno_of(status) != EBADF) return status;
    return absl::ResourceExhaustedError("dropped a subscriber that could not keep up");
  };
  return fiberio::serve(listener, handle, std::move(options)).status();
}

}  // namespace example
