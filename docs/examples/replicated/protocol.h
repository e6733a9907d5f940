#pragma once

// Each request is one line, and gets one line in reply. Any request may get "ERROR why".
//
//   To        Request                    Reply
//   either    GET key                    "VALUE value", or "NONE"
//   primary   SET key value              "OK". After an error, the write may yet take effect.
//   replica   CHECKSUM                   Its log's checksum
//   replica   APPEND checksum key value  The same, after appending if the log had that checksum
//
// A key is one word, and a value is the rest of the line. Letter case in a command, blanks around
// words, and CRLF make no difference.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <fiberio/net/tcp_listener.h>
#include <fiberio/net/tcp_stream.h>

namespace example::replicated {

inline constexpr std::size_t kMaxLineBytes = 4096;
// For a key and its value together. It leaves room in a line for APPEND and a checksum.
inline constexpr std::size_t kMaxEntryBytes = 4000;

struct Request {
  enum class Command { get, set, checksum, append };

  Command command;
  std::string checksum;
  std::string key;
  std::string value;

  [[nodiscard]] std::string entry() const { return key + ' ' + value; }
};
using Reply = absl::StatusOr<std::string>;

inline std::string value_reply(const std::string& value) {
  return value.empty() ? "NONE" : "VALUE " + value;
}

// Serves until it is interrupted. `answer` is called from many fibers at once.
absl::Status serve_requests(fiberio::TcpListener& listener,
                            absl::FunctionRef<Reply(const Request&)> answer);

// Asks one server, for one fiber at a time. It connects when it needs to.
class Client {
 public:
  explicit Client(std::string address) : address_(std::move(address)) {}

  // An ERROR reply comes back as a status. Put a Timeout around it, since a server can go silent.
  Reply ask(const std::string& request);

 private:
  Reply exchange(const std::string& request);

  std::string address_;
  std::optional<fiberio::TcpStream> stream_;
};

}  // namespace example::replicated
