// Random calls on the two ends of a connection have the same results on the real kernel as on the
// simulated one.
//
// Loopback nearly always delivers within the sender's syscall, but does not promise to. So the
// simulation goes first, and notes what both sockets look like after each call. The real run then
// waits for that look before its next call. Looking takes neither data nor an error. It does not
// show how many bytes have come, so a read asks for just one.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include <fiberio/testing.h>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"

namespace fiberio::test {
namespace {

std::string outcome_of(std::int64_t result) {
  return result < 0 ? strerrorname_np(errno) : std::to_string(result);
}

// Bare descriptors, so that the library neither lingers nor remembers an error.
class RandomCalls {
 public:
  static constexpr int kCount = 12;

  explicit RandomCalls(unsigned seed) : random_(seed) {
    StreamPair pair = StreamPair::connect();
    ends_ = {Fd(pair.client.release().value()), Fd(pair.server.release().value())};
  }

  // Makes the next call, and describes it and its result.
  std::string make_next() {
    std::size_t side = random_() % 2;
    if (ends_[side].get() < 0) side = 1 - side;
    if (ends_[side].get() < 0) return "nothing";
    return (side == 0 ? "client: " : "server: ") + make_call(ends_[side]);
  }

  [[nodiscard]] std::string look() const {
    std::string text;
    for (const Fd& end : ends_) text += end.get() < 0 ? " [closed]" : look_at(end.get());
    return text;
  }

 private:
  std::string make_call(Fd& end) {
    const int fd = end.get();
    char byte = char('a' + random_() % 26);
    const std::size_t choice = random_() % 16;
    if (choice < 5) return "send " + outcome_of(kernel->send(fd, &byte, 1, MSG_NOSIGNAL));
    if (choice < 10) {
      const std::string outcome = outcome_of(kernel->recv(fd, &byte, 1, 0));
      return "recv " + outcome + " " + byte;
    }
    if (choice < 13) return "shutdown " + outcome_of(kernel->shutdown(fd, SHUT_WR));
    if (choice == 13) return "SO_ERROR " + std::to_string(get_option(fd, SOL_SOCKET, SO_ERROR));
    if (choice == 14) reset_on_close(fd);
    end.close();
    return choice == 14 ? "abort" : "close";
  }

  // It leaves out what depends on a delayed acknowledgement.
  static std::string look_at(int fd) {
    std::uint8_t state = 0;  // It is the first member of tcp_info.
    socklen_t size = sizeof state;
    EXPECT_EQ(kernel->getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &size), 0);
    sockaddr peer = {};
    size = sizeof peer;
    const std::string named = outcome_of(kernel->getpeername(fd, &peer, &size));
    return " [getpeername " + named + ", revents " + std::to_string(poll_events(fd)) +
           (state == TCP_CLOSE ? ", disconnected]" : "]");
  }

  std::mt19937 random_;
  std::array<Fd, 2> ends_;
};

TEST(DifferentialTest, RandomCallsOnAConnectionHaveTheKernelsResults) {
  struct Step {
    std::string call;
    std::string look;
  };
  for (int seed = 1; seed <= scaled(500); ++seed) {
    std::vector<Step> steps;
    ASSERT_OK(testing::simulate(seed, {.network = kLoopback}, [&] {
      RandomCalls simulated(seed);
      while (steps.size() < RandomCalls::kCount) {
        const std::string call = simulated.make_next();
        settle();
        steps.push_back({.call = call, .look = simulated.look()});
      }
      return absl::OkStatus();
    }));

    RandomCalls real(seed);
    std::string history = "seed " + std::to_string(seed) + " in the simulation:\n";
    for (const Step& step : steps) {
      history += step.call + step.look + "\n";
      ASSERT_EQ(real.make_next(), step.call) << history;
      ASSERT_TRUE(eventually([&] { return real.look() == step.look; }))
          << history << "but the kernel has" << real.look();
    }
  }
}

}  // namespace
}  // namespace fiberio::test
