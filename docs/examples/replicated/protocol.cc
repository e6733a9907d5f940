#include "replicated/protocol.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <fiberio/fiberio.h>

namespace example::replicated {
namespace {

constexpr std::string_view kError = "ERROR ";

// Removes the first word from `text`, which has no blanks at either end before or afterwards.
std::string take_word(std::string& text) {
  std::string word = text.substr(0, text.find_first_of(" \t"));
  absl::StripLeadingAsciiWhitespace(&text.erase(0, word.size()));
  return word;
}

absl::StatusOr<Request> parse(std::string line) {
  using enum Request::Command;
  absl::StripAsciiWhitespace(&line);
  const std::string command = absl::AsciiStrToUpper(take_word(line));
  const std::string previous = command == "APPEND" ? take_word(line) : "";
  const std::string key = take_word(line);
  const std::string& value = line;

  if (key.size() + value.size() > kMaxEntryBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a key and its value may have ", kMaxEntryBytes, " bytes"));
  }
  if (command == "GET" && !key.empty() && value.empty()) return Request{get, "", key, ""};
  if (command == "SET" && !value.empty()) return Request{set, "", key, value};
  if (command == "CHECKSUM" && key.empty()) return Request{checksum, "", "", ""};
  if (command == "APPEND" && !value.empty()) return Request{append, previous, key, value};
  return absl::InvalidArgumentError("expected 'SET key value' or 'GET key'");
}

absl::Status send(fiberio::Stream& client, const Reply& reply) {
  if (reply.ok()) return client.write_all(*reply + '\n');
  return client.write_all(absl::StrCat(std::string(kError), reply.status().message(), "\n"));
}

// A client may go away at any moment, which is no error of the server's.
void converse(fiberio::TcpStream& client, absl::FunctionRef<Reply(const Request&)> answer) {
  fiberio::BufferedReader reader(client, kMaxLineBytes);
  while (true) {
    // read_line would take half a SET from a client that died, since it needs no last newline.
    const absl::StatusOr<std::string> line = reader.read_until("\n");
    if (absl::IsResourceExhausted(line.status()) || absl::IsDataLoss(line.status())) {
      const std::string rule =
          absl::StrCat("a request must end in a newline within ", kMaxLineBytes, " bytes");
      send(client, absl::InvalidArgumentError(rule)).IgnoreError();
    }
    if (!line.ok()) return;
    const absl::StatusOr<Request> request = parse(*line);
    if (!send(client, request.ok() ? answer(*request) : request.status()).ok()) return;
  }
}

}  // namespace

absl::Status serve_requests(fiberio::TcpListener& listener,
                            absl::FunctionRef<Reply(const Request&)> answer) {
  const auto handle = [&](fiberio::TcpStream& client) { converse(client, answer); };
  return fiberio::serve(listener, handle).status();
}

Reply Client::ask(const std::string& request) {
  Reply reply = exchange(request);
  // The reply may still come, and must not be taken for the next request's.
  if (!reply.ok()) stream_.reset();
  if (!reply.ok() || !reply->starts_with(kError)) return reply;
  return absl::UnknownError(reply->substr(kError.size()));
}

Reply Client::exchange(const std::string& request) {
  if (!stream_) {
    auto connected = fiberio::TcpStream::connect(address_);
    if (!connected.ok()) return connected.status();
    stream_ = *std::move(connected);
  }
  if (absl::Status sent = stream_->write_all(request + '\n'); !sent.ok()) return sent;
  return fiberio::BufferedReader(*stream_).read_until("\n");
}

}  // namespace example::replicated
