// What is shared with stdio or another process keeps its flags, and still never blocks a worker.

#include <fcntl.h>
#include <pty.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <string>

#include "io/blocking_file.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

using detail::is_blocking;

class AdoptionTest : public OnEachBackend {
 protected:
  // Both ends are on the only worker, which any blocking call would keep for ever.
  void expect_transfer_with_flags_kept(int from, int to) {
    const Fd shared_from(dup(from));
    const Fd shared_to(dup(to));
    FdStream writer = FdStream::adopt(from).value();
    FdStream reader = FdStream::adopt(to).value();
    const std::string text(StreamPair::kMoreThanFits, 'x');
    runtime_.run([&] {
      {
        const Timeout timeout(1ms);
        EXPECT_TIMED_OUT(read_some(reader));
      }
      Fiber<absl::Status> sent = spawn([&] { return writer.write_all(text); });
      EXPECT_TRUE(read_exactly(reader, text.size()).value() == text);
      EXPECT_OK(sent.join());
    });
    EXPECT_TRUE(is_blocking(shared_from.get()));
    EXPECT_TRUE(is_blocking(shared_to.get()));
    EXPECT_EQ(fcntl(from, F_GETFD), FD_CLOEXEC);
  }

  // The master's descriptor, then the slave's.
  static std::array<int, 2> open_terminal() {
    termios raw = {};
    cfmakeraw(&raw);
    std::array<int, 2> ends = {};
    EXPECT_EQ(openpty(ends.data(), &ends[1], nullptr, &raw, nullptr), 0);
    return ends;
  }

  // A listener whose accept blocks.
  static TcpListener adopt_blocking_listener() {
    const int fd = loopback_listener().release().value();
    fcntl(fd, F_SETFL, 0);
    return TcpListener::adopt(fd).value();
  }

  Runtime runtime_{{.workers = 1, .backend = GetParam()}};
};
FIBERIO_ON_EACH_BACKEND(AdoptionTest);

TEST_P(AdoptionTest, APipeOrASocketStaysBlocking) {
  std::array<int, 2> fds = {};
  ASSERT_EQ(pipe(fds.data()), 0);
  expect_transfer_with_flags_kept(fds[1], fds[0]);
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()), 0);
  expect_transfer_with_flags_kept(fds[1], fds[0]);
}

TEST_P(AdoptionTest, ANamedPipeStaysBlocking) {
  const TemporaryFolder folder;
  const std::string path = folder.file("fifo");
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const Fd both(open(path.c_str(), O_RDWR));  // So that neither end waits for the other to open.
  expect_transfer_with_flags_kept(open(path.c_str(), O_WRONLY), open(path.c_str(), O_RDONLY));
}

TEST_P(AdoptionTest, ATerminalStaysBlockingInEitherDirection) {
  for (const int from : {0, 1}) {
    const std::array ends = open_terminal();
    expect_transfer_with_flags_kept(ends[from], ends[1 - from]);
  }
}

TEST_P(AdoptionTest, ATerminalThatNobodyReadsTimesOut) {
  const std::array ends = open_terminal();
  const Fd master(ends[0]);
  termios mode = {};
  tcgetattr(ends[1], &mode);
  mode.c_oflag = OPOST | ONLCR;  // Each line now takes more room than its bytes.
  tcsetattr(ends[1], TCSANOW, &mode);
  FdStream terminal = FdStream::adopt(ends[1]).value();
  runtime_.run([&] {
    const Timeout timeout(20ms);
    EXPECT_TIMED_OUT(terminal.write_all(std::string(StreamPair::kMoreThanFits, '\n')));
  });
}

TEST_P(AdoptionTest, StandardInputStaysOpenForChildren) {
  const int flags = fcntl(STDIN_FILENO, F_GETFD);
  if (flags < 0) GTEST_SKIP() << "there is no standard input";
  FdStream input = FdStream::adopt(STDIN_FILENO).value();
  EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), flags);
  EXPECT_OK(input.release());
}

TEST_P(AdoptionTest, AChildCanWriteMoreThanFitsToAPipeOrAPair) {
  const auto check = [&](DescriptorStream& writer, Stream& reader) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, writer.fd(), STDOUT_FILENO);
    EXPECT_TRUE(is_blocking(writer.fd()));
    std::array arguments = {"head", "-c", "3000000", "/dev/zero",
                            static_cast<const char*>(nullptr)};
    pid_t child = 0;
    ASSERT_EQ(posix_spawnp(&child, "head", &actions, nullptr, const_cast<char**>(arguments.data()),
                           environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    writer.close();
    EXPECT_EQ(runtime_.run([&] { return read_to_end(reader); }).size(), 3'000'000U);
    EXPECT_EQ(status_at_end_of(child), 0);
  };
  auto pipe = make_pipe().value();
  check(pipe.writer, pipe.reader);
  auto pair = UnixStream::pair().value();
  check(pair.first, pair.second);
}

TEST_P(AdoptionTest, AListenerStaysBlockingAndAnAcceptThatLosesItsClientCanBeEnded) {
  TcpListener listener = adopt_blocking_listener();
  EXPECT_TRUE(is_blocking(listener.fd()));
  for (int round = 0; round < 5; ++round) {
    Channel<absl::StatusCode> results(2);
    const auto accept = [&] { EXPECT_OK(results.try_send(listener.accept().status().code())); };
    std::array rivals = {runtime_.spawn(accept), runtime_.spawn(accept)};
    settle();
    const TcpStream client = TcpStream::connect(listener.local_address()).value();
    EXPECT_EQ(results.receive().value(), absl::StatusCode::kOk);
    for (Fiber<>& rival : rivals) rival.cancel();
    EXPECT_EQ(results.receive().value(), absl::StatusCode::kCancelled);
  }
}

}  // namespace
}  // namespace fiberio::test
