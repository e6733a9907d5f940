#include "io/stream_client.h"

#include <sys/socket.h>

#include <string>

#include "support/polling.h"
#include "support/require.h"

namespace fiberio::bench {
namespace {

void require_repeated(std::string_view period, std::size_t position, std::string_view data) {
  while (!data.empty()) {
    const std::string_view expected = period.substr(position % period.size(), data.size());
    require(data.starts_with(expected), "the server changed the data");
    data.remove_prefix(expected.size());
    position += expected.size();
  }
}

}  // namespace

void receive_repeated(std::string_view period, std::int64_t times, const UniqueFd& source,
                      const UniqueFd* sink) {
  const std::size_t total = period.size() * times;
  std::string buffer(std::size_t{1} << 20, 0);
  Polling polling;
  for (std::size_t sent = 0, received = 0; received < total;) {
    if (sink != nullptr && sent < total) {
      const std::string_view rest = period.substr(sent % period.size());
      sent += unless_blocked(
                  send(sink->get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL), "send")
                  .value_or(0);
    }
    const auto size =
        unless_blocked(recv(source.get(), buffer.data(), buffer.size(), MSG_DONTWAIT), "recv");
    polling.note(size.has_value());
    if (!size) continue;
    require(*size > 0 && received + *size <= total, "the server sent too little or too much");
    require_repeated(period, received, {buffer.data(), *size});
    received += *size;
  }
}

}  // namespace fiberio::bench
