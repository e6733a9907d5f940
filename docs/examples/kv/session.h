#pragma once

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/strings/ascii.h>

#include "broker.h"
#include "resp.h"
#include "store.h"

namespace example {

// Carries out one client's commands, and gathers the replies.
class Session {
 public:
  using Words = std::span<const std::string_view>;

  Session(fiberio::Stream& client, Store& store, Broker& broker)
      : store_(store), broker_(broker), outbox_(client) {}
  ~Session() {
    for (const std::string& channel : channels_) broker_.unsubscribe(channel, outbox_);
  }

  void execute(Words request) {
    if (request.empty()) return;
    const Words arguments = request.subspan(1);
    const Command* command = find_command(request[0]);
    if (command == nullptr) return refuse("unknown command", request[0]);
    if (arguments.size() < command->fewest || arguments.size() > command->most) {
      return refuse("wrong number of arguments for", command->name);
    }
    // A subscriber could not tell their replies from its messages.
    if (!channels_.empty() && !command->for_subscribers) {
      return refuse("a subscriber cannot use", command->name);
    }
    (this->*command->run)(arguments);
  }

  void put_error(std::string message) { resp::put_error(replies_, std::move(message)); }

  [[nodiscard]] std::size_t gathered() const { return replies_.size(); }

  // Waits if the client is behind, so one that does not read is not read from either.
  absl::Status queue_replies() {
    absl::Status status = replies_.empty() ? absl::OkStatus() : outbox_.queue.write(replies_);
    replies_.clear();
    replies_.shrink_to_fit();  // An idle client should not keep what a large reply needed.
    return status;
  }

  absl::Status flush() {
    const absl::Status queued = queue_replies();
    return queued.ok() ? outbox_.queue.flush() : queued;
  }

 private:
  struct Command {
    std::string_view name;
    void (Session::*run)(Words arguments);
    std::size_t fewest;
    std::size_t most;
    bool for_subscribers;
  };

  static const Command* find_command(std::string_view name) {
    static constexpr Command kCommands[] = {
        {"get", &Session::get, 1, 1, false},
        {"set", &Session::set, 2, 2, false},
        {"incr", &Session::incr, 1, 1, false},
        {"del", &Session::del, 1, resp::kMaxWords, false},
        {"publish", &Session::publish, 2, 2, false},
        {"ping", &Session::ping, 0, 1, true},
        {"subscribe", &Session::subscribe, 1, resp::kMaxWords, true},
        {"unsubscribe", &Session::unsubscribe, 0, resp::kMaxWords, true},
    };
    for (const Command& command : kCommands) {
      if (std::ranges::equal(name, command.name, {}, absl::ascii_tolower)) return &command;
    }
    return nullptr;
  }

  void get(Words arguments) {
    const auto reply = [this](std::string_view value) { resp::put_string(replies_, value); };
    if (!store_.get(arguments[0], reply)) replies_ += resp::kNil;
  }

  void set(Words arguments) {
    store_.set(arguments[0], arguments[1]);
    replies_ += "+OK\r\n";
  }

  void incr(Words arguments) {
    const auto value = store_.increment(arguments[0]);
    if (!value) return put_error("value is not an integer or out of range");
    resp::put_integer(replies_, *value);
  }

  void del(Words keys) { resp::put_integer(replies_, store_.erase(keys)); }

  void ping(Words arguments) {
    if (!channels_.empty()) {
      resp::put_array(replies_, 2);
      resp::put_string(replies_, "pong");
      resp::put_string(replies_, arguments.empty() ? "" : arguments[0]);
    } else if (arguments.empty()) {
      replies_ += "+PONG\r\n";
    } else {
      resp::put_string(replies_, arguments[0]);
    }
  }

  void publish(Words arguments) {
    std::string message = notice("message", arguments[0]);
    resp::put_string(message, arguments[1]);
    resp::put_integer(replies_, broker_.publish(arguments[0], message));
  }

  void subscribe(Words channels) {
    // Earlier replies must come first, and must not count as falling behind. The queue keeps its
    // error for the next write.
    flush().IgnoreError();
    for (const std::string_view name : channels) {
      const std::string& channel = *channels_.emplace(name).first;
      broker_.subscribe(channel, outbox_, confirmation("subscribe", channel));
    }
  }

  void unsubscribe(Words names) {
    std::vector<std::string> leaving(names.begin(), names.end());
    if (leaving.empty()) leaving.assign(channels_.begin(), channels_.end());
    if (leaving.empty()) replies_ += "*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n";
    for (const std::string& channel : leaving) {
      broker_.unsubscribe(channel, outbox_);
      channels_.erase(channel);
      replies_ += confirmation("unsubscribe", channel);
    }
  }

  // The first two of a pub/sub reply's three elements.
  static std::string notice(std::string_view kind, std::string_view channel) {
    std::string text;
    resp::put_array(text, 3);
    resp::put_string(text, kind);
    resp::put_string(text, channel);
    return text;
  }

  [[nodiscard]] std::string confirmation(std::string_view kind, std::string_view channel) const {
    std::string text = notice(kind, channel);
    resp::put_integer(text, channels_.size());
    return text;
  }

  void refuse(const std::string& reason, std::string_view command) {
    constexpr std::size_t kLongestQuote = 128;
    put_error(reason + " '" + std::string(command.substr(0, kLongestQuote)) + "'");
  }

  Store& store_;
  Broker& broker_;
  Outbox outbox_;
  std::string replies_;
  std::set<std::string> channels_;
};

}  // namespace example
