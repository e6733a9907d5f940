#pragma once

// What the tests of simulated hosts share.

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <absl/functional/function_ref.h>

#include <fiberio/fiberio.h>
#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/streams.h"

namespace fiberio::test {

using testing::add_host;
using testing::Host;

// The body is a void function here, so that it can use ASSERT.
inline void for_seeds(int runs, const testing::Options& options, absl::FunctionRef<void()> body) {
  EXPECT_OK(testing::explore(runs, options, [&] {
    body();
    return absl::OkStatus();
  }));
}
inline void for_seeds(int runs, absl::FunctionRef<void()> body) { for_seeds(runs, {}, body); }

// Returns once every packet has arrived, and every fiber that can go on has.
inline void let_time_pass(Duration time = 1s) { EXPECT_OK(this_fiber::sleep_for(time)); }

// A host that hands each connection to its port 7000 to `handle`. It is listening on return.
template <class Handle>
Host& add_server(std::string name, const Handle& handle) {
  Host& host = add_host(std::move(name), [handle] {
    TcpListener listener = TcpListener::bind(":7000").value();
    return serve(listener, handle).status();
  });
  let_time_pass();
  return host;
}

inline Host& add_echo_server(std::string name) {
  return add_server(std::move(name),
                    [](TcpStream& client) { return copy(client, client).status(); });
}

inline absl::Status echo_through(Stream& stream, const std::string& text) {
  if (absl::Status status = stream.write_all(text); !status.ok()) return status;
  const absl::StatusOr<std::string> answer = read_exactly(stream, text.size());
  if (answer.ok()) {
    EXPECT_EQ(*answer, text);
  }
  return answer.status();
}

}  // namespace fiberio::test
