// An in-memory store that speaks the Redis protocol: PING, GET, SET, INCR, DEL, PUBLISH, SUBSCRIBE
// and UNSUBSCRIBE.
//
// A request may have 1,024 words and 1 MiB, or 64 KiB if it is inline. A subscriber that falls
// 4 MiB behind is dropped. The number of keys has no limit.

#include "common/server_main.h"
#include "server.h"

int main(int argc, char** argv) {
  return example::server_main(
      argc, argv, "a key-value store for Redis clients",
      [](fiberio::TcpListener& listener) { return example::run(listener); });
}
