// An in-memory store that speaks the Redis protocol: PING, GET, SET, INCR, DEL, PUBLISH, SUBSCRIBE
// and UNSUBSCRIBE.
//
// A request may have 1,024 words and 1 MiB, or 64 KiB if it is inline. A subscriber that falls
// 4 MiB behind is dropped. The number of keys has no limit.

#include <cerrno>
#include <string>

#include <fiberio/fiberio.h>

#include "common/server_main.h"
#include "resp.h"
#include "session.h"

namespace example {
namespace {

// The replies to pipelined requests go out together, unless they outgrow this.
constexpr std::size_t kBatchBytes = 64 * 1024;
// An idle client keeps room for a request of no more words than this.
constexpr std::size_t kUsualWords = 8;

// Returns OK at the end of the input, or after refusing a request that it cannot parse.
absl::Status converse(fiberio::TcpStream& client, Store& store, Broker& broker) {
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

absl::Status run(fiberio::TcpListener& listener) {
  Store store;
  Broker broker;
  const auto handle = [&](fiberio::TcpStream& client) {
    absl::Status status = converse(client, store, broker);
    // Nothing but Outbox::push closes the stream.
    if (fiberio::errno_of(status) != EBADF) return status;
    return absl::ResourceExhaustedError("dropped a subscriber that could not keep up");
  };
  return fiberio::serve(listener, handle).status();
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  return example::server_main(argc, argv, "a key-value store for Redis clients", example::run);
}
