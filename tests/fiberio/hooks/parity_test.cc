// _FORTIFY_SOURCE needs optimisation, so its forms are called by name.

#include <netdb.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <termios.h>
#include <threads.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "fiberio/hooks/scenario.h"
#include "support/held_signal.h"
#include "support/temporary_folder.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
ssize_t __read_chk(int, void*, size_t, size_t);
ssize_t __recv_chk(int, void*, size_t, size_t, int);
ssize_t __recvfrom_chk(int, void*, size_t, size_t, int, sockaddr*, socklen_t*);
int __poll_chk(pollfd*, nfds_t, int, size_t);
int __ppoll_chk(pollfd*, nfds_t, const timespec*, const sigset_t*, size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(Parity, 1, 3);

using Buffer = std::array<char, 64>;

std::string is_partial(ssize_t result) {
  return result > 0 && result < std::ssize(flood()) ? "partial" : outcome(result);
}

Link terminal(cc_t least_bytes = 1) {
  Fd master(posix_openpt(O_RDWR | O_NOCTTY));
  unlockpt(master.get());
  Fd slave(ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY));
  termios mode = {};
  tcgetattr(slave.get(), &mode);
  cfmakeraw(&mode);
  mode.c_cc[VMIN] = least_bytes;
  tcsetattr(slave.get(), TCSANOW, &mode);
  return {std::move(slave), std::move(master)};
}

std::vector<Link> stream_sockets() {
  std::vector<Link> links;
  links.push_back(Link::tcp());
  links.push_back(Link::local());
  return links;
}

std::vector<Link> byte_streams() {
  std::vector<Link> links = stream_sockets();
  links.push_back(Link::pipe());
  links.push_back(named_pipe(TemporaryFolder()));
  links.push_back(terminal());
  return links;
}

// A message of `text` with room for, or carrying, one descriptor.
struct Envelope {
  Envelope(const char* text, std::size_t size, int passed = -1)
      : part{const_cast<char*>(text), size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    if (passed < 0) return;
    *CMSG_FIRSTHDR(&header) = {CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&header)), &passed, sizeof passed);
  }

  // Closes what it has received, and returns how many that was.
  int discard() {
    if (header.msg_controllen == 0) return 0;
    int passed = -1;
    std::memcpy(&passed, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof passed);
    return close(passed) + 1;
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {};
};

SCENARIO(SleepsLastTheirTimeAndRejectBadOnes) {
  for (const clockid_t clock : {CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_TAI}) {
    const auto read_clock = [&] {
      timespec time = {};
      clock_gettime(clock, &time);
      return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
    };
    const timespec length = {0, 300'000};
    const auto start = read_clock();
    NOTE(clock_nanosleep(clock, 0, &length, nullptr));
    NOTE(read_clock() - start >= length.tv_nsec);
    const auto end = read_clock() + length.tv_nsec;
    const timespec time = {end / 1'000'000'000, end % 1'000'000'000};
    NOTE(clock_nanosleep(clock, TIMER_ABSTIME, &time, nullptr));
    NOTE(read_clock() >= end);
    const timespec long_ago = {};
    NOTE(clock_nanosleep(clock, TIMER_ABSTIME, &long_ago, nullptr));
  }
  for (const timespec time : {timespec{-1, 0}, timespec{0, 1'000'000'000}, timespec{0, 1}}) {
    timespec left = {7, 7};
    NOTE(nanosleep(&time, &left));
    NOTE(left.tv_sec);
    NOTE(clock_nanosleep(CLOCK_THREAD_CPUTIME_ID, 0, &time, nullptr));
  }
  NOTE(sleep(0));
  NOTE(usleep(100));
}

SCENARIO(EveryReadWaitsForDataAndLeavesErrnoAndTheFlagsAlone) {
  for (const Link& link : byte_streams()) {
    const auto reader = [&] {
      errno = EDOM;
      NOTE_TEXT(link.take());
      NOTE(errno);
    };
    with_later(stage, reader, [&] {
      EXPECT_TRUE(is_blocking(link.in.get()));
      errno = ERANGE;
      link.put("hello");
    });
  }
  const Link link = Link::tcp();
  const int fd = link.in.get();
  Buffer buffer = {};
  std::array parts = {iovec{buffer.data(), 2}, iovec{&buffer[2], 60}};
  Envelope envelope(buffer.data(), buffer.size());
  for (const Stage::Part& reader : std::vector<Stage::Part>{
           [&] { NOTE(readv(fd, parts.data(), 2)); }, [&] { NOTE(recv(fd, buffer.data(), 64, 0)); },
           [&] { NOTE(recvfrom(fd, buffer.data(), 64, 0, nullptr, nullptr)); },
           [&] { NOTE(recvmsg(fd, &envelope.header, 0)); },
           [&] { NOTE(__read_chk(fd, buffer.data(), 64, 64)); },
           [&] { NOTE(__recv_chk(fd, buffer.data(), 64, 64, 0)); },
           [&] { NOTE(__recvfrom_chk(fd, buffer.data(), 64, 64, 0, nullptr, nullptr)); }}) {
    buffer = {};
    with_later(stage, reader, [&] { link.put("hello"); });
    NOTE_TEXT(buffer.data());
  }
}

SCENARIO(ABlockingWriteSendsEverything) {
  for (const Link& link : byte_streams()) {
    const auto reader = [&] { EXPECT_TRUE(read_up_to(link.in.get(), flood().size()) == flood()); };
    stage.together({[&] { NOTE(write(link.out.get(), flood().data(), flood().size())); }, reader});
    char* text = const_cast<char*>(flood().data());
    const std::array parts = {iovec{text, 100'001}, iovec{nullptr, 0},
                              iovec{text + 100'001, flood().size() - 100'001}};
    stage.together({[&] { NOTE(writev(link.out.get(), parts.data(), 3)); }, reader});
    NOTE(is_blocking(link.out.get()));
  }
}

SCENARIO(SmallWritesToAPipeAreNeverSplit) {
  std::array links = {Link::pipe(), named_pipe(TemporaryFolder())};
  for (const Link& link : links) {
    constexpr std::size_t kRecord = PIPE_BUF - 5;
    const auto writer = [&](char letter) {
      return [&link, letter] {
        for (int i = 0; i < 20; ++i) link.put(std::string(kRecord, letter));
      };
    };
    stage.together({writer('a'), writer('b'), [&] {
                      int whole = 0;
                      for (int i = 0; i < 40; ++i) {
                        const std::string record = read_up_to(link.in.get(), kRecord);
                        if (record == std::string(kRecord, record[0])) ++whole;
                      }
                      NOTE(whole);
                    }});
  }
}

SCENARIO(NonBlockingModeHoldsHoweverItWasSet) {
  for (const Link& link : byte_streams()) {
    const Fd twin(dup(link.in.get()));
    int on = 1;
    ioctl(twin.get(), FIONBIO, &on);
    NOTE_TEXT(link.take());
    fcntl(twin.get(), F_SETFL, 0);
    with_later(stage, [&] { NOTE_TEXT(link.take()); }, [&] { link.put("blocking again"); });
    syscall(SYS_fcntl, link.out.get(), F_SETFL, O_NONBLOCK);
    NOTE_TEXT(is_partial(write(link.out.get(), flood().data(), flood().size())));
  }
  NOTE_TEXT(Link::local(SOCK_STREAM | SOCK_NONBLOCK).take());
  const Link link = Link::local();
  Buffer buffer = {};
  NOTE(recv(link.in.get(), buffer.data(), 1, MSG_DONTWAIT));
  NOTE_TEXT(is_partial(send(link.out.get(), flood().data(), flood().size(), MSG_DONTWAIT)));
  NOTE(send(link.out.get(), flood().data(), flood().size(), MSG_DONTWAIT));
}

SCENARIO(SocketTimeoutsEndEachKindOfWait) {
  for (const Link& link : stream_sockets()) {
    set_option(link.in.get(), SO_RCVTIMEO, kMoment);
    NOTE_TEXT(link.take());
    link.put("abc");
    pollfd arrival = {link.in.get(), POLLIN, 0};
    NOTE(poll(&arrival, 1, -1));
    Buffer buffer = {};
    NOTE(recv(link.in.get(), buffer.data(), 10, MSG_WAITALL));
    set_option(link.out.get(), SO_SNDTIMEO, kMoment);
    NOTE_TEXT(is_partial(write(link.out.get(), flood().data(), flood().size())));
    ssize_t result = 0;
    while (result >= 0) result = write(link.out.get(), flood().data(), flood().size());
    NOTE(result);
  }
  Bound listener(SOCK_STREAM, 0);
  set_option(listener.fd.get(), SO_RCVTIMEO, kMoment);
  NOTE(accept(listener.fd.get(), nullptr, nullptr));

  // The first fills the backlog.
  const Fd first(socket(AF_INET, SOCK_STREAM, 0));
  const Fd second(socket(AF_INET, SOCK_STREAM, 0));
  NOTE(connect(first.get(), listener.address(), listener.size));
  pollfd queued = {listener.fd.get(), POLLIN, 0};
  NOTE(poll(&queued, 1, -1));
  set_option(second.get(), SO_SNDTIMEO, kMoment);
  NOTE(connect(second.get(), listener.address(), listener.size));
  NOTE(connect(second.get(), listener.address(), listener.size));
  NOTE(is_blocking(second.get()));
}

SCENARIO(WaitAllAndLowWaterMarksWaitForEnough) {
  for (Link& link : stream_sockets()) {
    const int fd = link.in.get();
    Buffer buffer = {};
    link.put("abc");
    with_later(
        stage, [&] { NOTE(recv(fd, buffer.data(), 6, MSG_WAITALL)); }, [&] { link.put("defg"); });
    NOTE_TEXT(buffer.data());

    set_option(fd, SO_RCVLOWAT, 4);
    with_later(stage, [&] { NOTE_TEXT(link.take()); }, [&] { link.put("hijkl"); });

    link.put("end");
    with_later(
        stage, [&] { NOTE(recv(fd, buffer.data(), 9, MSG_WAITALL)); }, [&] { link.out.close(); });
    NOTE_TEXT(link.take());
  }
  const Link datagrams = Link::local(SOCK_DGRAM);
  datagrams.put("short");
  Buffer buffer = {};
  NOTE(recv(datagrams.in.get(), buffer.data(), 2, MSG_PEEK | MSG_TRUNC));
  NOTE(recv(datagrams.in.get(), buffer.data(), 64, MSG_WAITALL));
}

SCENARIO(APeekCanWaitForAllAndConsumesNothing) {
  Link link = Link::tcp();
  Buffer buffer = {};
  const auto peek = [&](std::size_t size) {
    return [&, size] { NOTE(recv(link.in.get(), buffer.data(), size, MSG_PEEK | MSG_WAITALL)); };
  };
  link.put("abc");
  with_later(stage, peek(6), [&] { link.put("def"); });
  with_later(stage, peek(9), [&] { link.out.close(); });
  NOTE_TEXT(link.take());

  link = Link::local();
  link.put("abc");
  peek(6)();
}

SCENARIO(UrgentDataAndTheErrorQueueAreNotWaitedFor) {
  const Link link = Link::tcp();
  const int fd = link.in.get();
  Buffer buffer = {};
  NOTE(recv(fd, buffer.data(), 1, MSG_OOB));
  NOTE(recv(fd, buffer.data(), 1, MSG_ERRQUEUE));
  pollfd entry = {fd, POLLPRI, 0};
  with_later(
      stage, [&] { NOTE(poll(&entry, 1, -1)); }, [&] { send(link.out.get(), "!", 1, MSG_OOB); });
  NOTE(entry.revents);
  NOTE(recv(fd, buffer.data(), 1, MSG_OOB));

  const Link marked = Link::tcp();
  marked.put("ab");
  with_later(
      stage, [&] { NOTE(recv(marked.in.get(), buffer.data(), 9, MSG_WAITALL)); },
      [&] { send(marked.out.get(), "cd!", 3, MSG_OOB); });
}

SCENARIO(DescriptorsArePassedOnceAndEndARead) {
  const Link link = Link::local();
  Envelope sent(flood().data(), flood().size(), STDERR_FILENO);
  int passed = 0;
  stage.together({[&] { NOTE(sendmsg(link.out.get(), &sent.header, 0)); },
                  [&] {
                    std::string text(flood().size(), '\0');
                    for (std::size_t done = 0; done < text.size();) {
                      Envelope received(&text[done], text.size() - done);
                      done += recvmsg(link.in.get(), &received.header, 0);
                      passed += received.discard();
                    }
                    EXPECT_TRUE(text == flood());
                  }});
  NOTE(passed);

  Buffer buffer = {};
  Envelope received(buffer.data(), buffer.size());
  Envelope later("def", 3, STDERR_FILENO);
  link.put("abc");
  with_later(
      stage, [&] { NOTE(recvmsg(link.in.get(), &received.header, MSG_WAITALL)); },
      [&] { sendmsg(link.out.get(), &later.header, 0); });
  NOTE(received.discard());
}

SCENARIO(SigpipeIsRaisedAsTheKernelRaisesIt) {
  std::array links = {Link::tcp(), Link::local(), Link::pipe()};
  for (Link& link : links) {
    const auto writer = [&] {
      HeldSignal sigpipe(SIGPIPE);
      NOTE_TEXT(is_partial(write(link.out.get(), flood().data(), flood().size())));
      NOTE_TEXT(sigpipe.take());
      for (int i = 0; i < 2; ++i) {
        NOTE(write(link.out.get(), "x", 1));
        NOTE_TEXT(sigpipe.take());
      }
      NOTE(send(link.out.get(), "x", 1, MSG_NOSIGNAL));
      NOTE_TEXT(sigpipe.take());
    };
    stage.together({writer, [&] {
                      EXPECT_EQ(link.take(1), "0");
                      link.in.close();
                    }});
  }
}

SCENARIO(AResetAfterSomeDataIsLeftForTheNextRead) {
  Link link = Link::tcp();
  Buffer buffer = {};
  link.put("abc");
  set_option(link.out.get(), SO_LINGER, linger{1, 0});
  with_later(
      stage, [&] { NOTE(recv(link.in.get(), buffer.data(), 9, MSG_WAITALL)); },
      [&] { link.out.close(); });
  NOTE_TEXT(link.take());
  NOTE_TEXT(link.take());
}

SCENARIO(EmptyAndMalformedCallsAnswerAtOnce) {
  Buffer buffer = {};
  const std::vector<iovec> parts(IOV_MAX + 1, iovec{buffer.data(), 0});
  for (const Link& link : byte_streams()) {
    NOTE(read(link.in.get(), buffer.data(), 0));
    NOTE(write(link.out.get(), "", 0));
    for (const int count : {0, 2, IOV_MAX + 1}) {
      NOTE(readv(link.in.get(), parts.data(), count));
      NOTE(writev(link.out.get(), parts.data(), count));
    }
  }
  const Link datagrams = Link::local(SOCK_DGRAM);
  NOTE(write(datagrams.out.get(), "", 0));
  datagrams.put("kept");
  NOTE_TEXT(datagrams.take(0));
  NOTE_TEXT(datagrams.take());
  NOTE_TEXT(datagrams.take());

  const Link pipe = named_pipe(TemporaryFolder());
  Bound listener;
  const Fd unconnected(socket(AF_INET, SOCK_STREAM, 0));
  for (const int fd : {-1, 999, pipe.out.get(), listener.fd.get(), unconnected.get()}) {
    NOTE(read(fd, buffer.data(), 1));
    NOTE(recv(fd, buffer.data(), 1, 0));
  }
  for (const int fd : {-1, 999, pipe.in.get()}) {
    NOTE(write(fd, "x", 1));
    NOTE(connect(fd, listener.address(), listener.size));
    NOTE(accept(fd, nullptr, nullptr));
  }
  NOTE(accept(unconnected.get(), nullptr, nullptr));
  NOTE(accept4(listener.fd.get(), nullptr, nullptr, -1));
}

SCENARIO(FilesDevicesAndEventDescriptorsBehaveAsTheirKind) {
  const Fd file(memfd_create("file", 0));
  NOTE(write(file.get(), flood().data(), flood().size()));
  lseek(file.get(), 0, SEEK_SET);
  std::string text(flood().size() + 1, '\0');
  NOTE(read(file.get(), text.data(), text.size()));
  NOTE(read(Fd(open("/dev/zero", O_RDONLY)).get(), text.data(), text.size()));
  NOTE(write(Fd(open("/dev/null", O_WRONLY)).get(), text.data(), text.size()));
  NOTE(read(Fd(open("/", O_RDONLY)).get(), text.data(), 1));
  NOTE_TEXT(named_pipe(TemporaryFolder(), false).take());
  NOTE_TEXT(terminal(0).take());

  const Fd event(eventfd(0, 0));
  std::uint64_t count = 0;
  const std::uint64_t three = 3;
  NOTE(read(event.get(), &count, 4));
  with_later(
      stage, [&] { NOTE(read(event.get(), &count, 8)); },
      [&] { EXPECT_EQ(write(event.get(), &three, 8), 8); });
  NOTE(static_cast<long>(count));

  const Fd timer(timerfd_create(CLOCK_MONOTONIC, 0));
  const itimerspec soon = {{}, {0, 1}};
  with_later(
      stage, [&] { NOTE(read(timer.get(), &count, 8)); },
      [&] { timerfd_settime(timer.get(), 0, &soon, nullptr); });

  const Link packets = Link::pipe(O_DIRECT);
  packets.put("one");
  packets.put("two");
  NOTE_TEXT(packets.take());
}

SCENARIO(ConnectAndAcceptLeaveSocketsAsTheKernelDoes) {
  Bound listener;
  Bound refuser(SOCK_STREAM, -1);
  const Fd client(socket(AF_INET, SOCK_STREAM, 0));
  NOTE(connect(client.get(), refuser.address(), refuser.size));
  NOTE(connect(client.get(), listener.address(), 3));
  const auto server = [&] {
    sockaddr_in peer = {};
    socklen_t size = sizeof peer;
    const Fd fd(
        accept4(listener.fd.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
    NOTE(peer.sin_family);
    NOTE(is_blocking(fd.get()));
    NOTE(fcntl(fd.get(), F_GETFD));
  };
  with_later(stage, server, [&] {
    EXPECT_TRUE(is_blocking(listener.fd.get()));
    EXPECT_EQ(connect(client.get(), listener.address(), listener.size), 0);
  });
  NOTE(connect(client.get(), listener.address(), listener.size));
  NOTE(is_blocking(client.get()));
  with_later(
      stage, [&] { NOTE(accept(listener.fd.get(), nullptr, nullptr)); },
      [&] { shutdown(listener.fd.get(), SHUT_RD); });
}

SCENARIO(AShutdownEndsAConnectForGood) {
  Bound listener(SOCK_STREAM, 0);
  const Fd first(socket(AF_INET, SOCK_STREAM, 0));
  const Fd second(socket(AF_INET, SOCK_STREAM, 0));
  NOTE(connect(first.get(), listener.address(), listener.size));
  pollfd queued = {listener.fd.get(), POLLIN, 0};
  NOTE(poll(&queued, 1, -1));
  stage.together({[&] { NOTE(connect(second.get(), listener.address(), listener.size)); },
                  [&] {
                    // Until it is connecting, it counts as hung up.
                    for (pollfd idle = {second.get(), 0, 0}; poll(&idle, 1, 0) != 0;) dawdle();
                    dawdle();
                    shutdown(second.get(), SHUT_RDWR);
                  }});
  Bound other;
  NOTE(connect(second.get(), other.address(), other.size));
}

SCENARIO(C11ConditionVariablesWaitAndTimeOut) {
  mtx_t mutex;
  cnd_t changed;
  mtx_init(&mutex, mtx_plain);
  cnd_init(&changed);
  const timespec long_ago = {};
  mtx_lock(&mutex);
  NOTE(cnd_timedwait(&changed, &mutex, &long_ago));
  mtx_unlock(&mutex);

  std::atomic<bool> done = false;  // ThreadSanitizer does not know these locks.
  const auto waiter = [&] {
    mtx_lock(&mutex);
    while (!done) cnd_wait(&changed, &mutex);
    NOTE(mtx_unlock(&mutex));
  };
  with_later(stage, waiter, [&] {
    mtx_lock(&mutex);
    done = true;
    cnd_signal(&changed);
    mtx_unlock(&mutex);
  });
}

SCENARIO(ManyAcceptorsShareOneListener) {
  Bound listener;
  std::atomic<int> served = 0;
  std::vector<Stage::Part> parts(6, [&] {
    const Fd fd(accept(listener.fd.get(), nullptr, nullptr));
    if (write(fd.get(), "x", 1) == 1) ++served;
  });
  parts.emplace_back([&] {
    for (int i = 0; i < 6; ++i) {
      const Link client = {Fd(socket(AF_INET, SOCK_STREAM, 0)), Fd()};
      NOTE(connect(client.in.get(), listener.address(), listener.size));
      NOTE_TEXT(client.take());
    }
  });
  stage.together(parts);
  NOTE(served.load());
}

SCENARIO(UnixSocketsWaitForRoomAtAnAddress) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    const Fd server(socket(AF_UNIX, type, 0));
    sockaddr_un storage = {AF_UNIX, {}};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    NOTE(bind(server.get(), address, sizeof(sa_family_t)));
    getsockname(server.get(), address, &size);
    listen(server.get(), 0);
    const auto reach = [&](int flags) {
      const Fd fd(socket(AF_UNIX, type | flags, 0));
      return type == SOCK_STREAM ? connect(fd.get(), address, size)
                                 : sendto(fd.get(), "x", 1, 0, address, size);
    };
    while (reach(SOCK_NONBLOCK) >= 0) continue;
    with_later(
        stage, [&] { NOTE(reach(0)); },
        [&] {
          char byte = 0;
          if (type == SOCK_STREAM) close(accept(server.get(), nullptr, nullptr));
          if (type == SOCK_DGRAM) recv(server.get(), &byte, 1, 0);
        });
  }
}

SCENARIO(DatagramsKeepTheirSenderAndAShutdownEndsTheWait) {
  Bound receiver(SOCK_DGRAM);
  const Bound sender(SOCK_DGRAM);
  Buffer buffer = {};
  sockaddr_in peer = {};
  socklen_t size = sizeof peer;
  const auto reader = [&] {
    NOTE(recvfrom(receiver.fd.get(), buffer.data(), 3, 0, reinterpret_cast<sockaddr*>(&peer),
                  &size));
    NOTE(peer.sin_port == sender.storage.sin_port);
  };
  with_later(stage, reader,
             [&] { sendto(sender.fd.get(), "hello", 5, 0, receiver.address(), receiver.size); });
  with_later(stage, reader, [&] { shutdown(receiver.fd.get(), SHUT_RD); });
}

SCENARIO(SendfileSendsEverythingAndMovesTheRightOffset) {
  const Fd file(memfd_create("file", 0));
  NOTE(write(file.get(), flood().data(), flood().size()));
  for (const Link& link : stream_sockets()) {
    off_t offset = 5;
    for (off_t* used : {&offset, static_cast<off_t*>(nullptr)}) {
      lseek(file.get(), 5, SEEK_SET);
      stage.together({[&] { NOTE(sendfile(link.out.get(), file.get(), used, 2 * flood().size())); },
                      [&] {
                        EXPECT_TRUE(read_up_to(link.in.get(), flood().size() - 5) ==
                                    flood().substr(5));
                      }});
      NOTE(offset);
      NOTE(lseek(file.get(), 0, SEEK_CUR));
    }
    NOTE(sendfile(link.out.get(), file.get(), nullptr, 1));
    NOTE(sendfile(link.out.get(), -1, nullptr, 1));
    offset = -1;
    NOTE(sendfile(link.out.get(), file.get(), &offset, 1));
    offset = 0;
    set_option(link.out.get(), SO_SNDTIMEO, kMoment);
    const ssize_t sent = sendfile(link.out.get(), file.get(), &offset, flood().size());
    NOTE(sent > 0 && sent == offset);
  }
  const Link pipe = Link::pipe();
  fill_without_waiting(pipe.out.get());
  off_t offset = 0;
  with_later(
      stage, [&] { NOTE(sendfile(pipe.out.get(), file.get(), &offset, 10)); },
      [&] { read_up_to(pipe.in.get(), PIPE_BUF); });
}

SCENARIO(PollReportsEachEntry) {
  Link socket = Link::local();
  Link pipe = Link::pipe();
  const Fd file(memfd_create("file", 0));
  std::array<pollfd, 5> entries = {{{-1, POLLIN, 7},
                                    {socket.in.get(), POLLIN, 7},
                                    {socket.in.get(), POLLRDHUP, 7},
                                    {pipe.in.get(), 0, 7},
                                    {file.get(), POLLPRI, 7}}};
  const auto poller = [&](int timeout) {
    return [&, timeout] {
      NOTE(__poll_chk(entries.data(), entries.size(), timeout, sizeof entries));
      for (const pollfd& entry : entries) NOTE(entry.revents);
    };
  };
  poller(0)();
  poller(1)();
  with_later(stage, poller(-1), [&] { socket.put("x"); });

  // Unread data is of no interest from here on.
  entries[1].fd = -1;
  pipe.put("x");
  with_later(stage, poller(-1), [&] { pipe.out.close(); });
  entries[3].fd = -1;
  with_later(stage, poller(-1), [&] { shutdown(socket.out.get(), SHUT_WR); });

  entries[2].fd = 999;
  poller(-1)();
  NOTE(poll(nullptr, 0, 1));

  const Link full = Link::local();
  fill_without_waiting(full.out.get());
  pollfd room = {full.out.get(), POLLIN | POLLOUT, 0};
  fcntl(full.in.get(), F_SETFL, O_NONBLOCK);
  with_later(
      stage, [&] { NOTE(__ppoll_chk(&room, 1, nullptr, nullptr, sizeof room)); },
      [&] { empty(full.in.get()); });
  NOTE(room.revents);
  const timespec bad = {0, -1};
  NOTE(ppoll(&room, 1, &bad, nullptr));
}

SCENARIO(SelectUpdatesItsSetsAndItsTimeout) {
  const Link link = Link::local();
  Link hung_up = Link::pipe();
  hung_up.out.close();
  fd_set readers;
  fd_set urgent;
  const auto selector = [&](int count, timeval timeout, int extra = -1) {
    return [&, count, timeout, extra] {
      FD_ZERO(&readers);
      FD_ZERO(&urgent);
      FD_SET(link.in.get(), &readers);
      FD_SET(link.out.get(), &readers);
      FD_SET(hung_up.in.get(), &urgent);
      if (extra >= 0) FD_SET(extra, &readers);
      timeval left = timeout;
      NOTE(select(count, &readers, nullptr, &urgent, &left));
      NOTE(FD_ISSET(link.in.get(), &readers));
      NOTE(FD_ISSET(link.out.get(), &readers));
      NOTE(FD_ISSET(hung_up.in.get(), &urgent));
      NOTE(left.tv_sec == 0 && left.tv_usec == 0);
      NOTE(left.tv_sec < timeout.tv_sec);
    };
  };
  selector(FD_SETSIZE, {0, 0})();
  selector(FD_SETSIZE, kMoment)();
  selector(1 << 20, kMoment)();
  selector(FD_SETSIZE, {-1, 0})();
  const int closed = Link::pipe().in.get();
  selector(FD_SETSIZE, {0, 0}, closed)();
  with_later(stage, selector(FD_SETSIZE, {1000, 0}), [&] { link.put("x"); });
  const timespec moment = {0, 1000};
  NOTE(pselect(0, nullptr, nullptr, nullptr, &moment, nullptr));
}

SCENARIO(EpollWaitsForItsSet) {
  const Fd set(epoll_create1(0));
  const Link link = Link::local();
  epoll_event event = {EPOLLIN | EPOLLET, {.u32 = 42}};
  epoll_ctl(set.get(), EPOLL_CTL_ADD, link.in.get(), &event);
  for (int round = 0; round < 2; ++round) {
    event = {};
    NOTE(epoll_wait(set.get(), &event, 1, round));
    with_later(stage, [&] { NOTE(epoll_wait(set.get(), &event, 1, -1)); }, [&] { link.put("x"); });
    NOTE(event.data.u32);
  }
  NOTE(epoll_wait(set.get(), &event, 0, -1));
  NOTE(epoll_wait(link.in.get(), &event, 1, -1));
}

SCENARIO(ASignalThatTheMaskLetsInEndsTheWait) {
  static std::atomic<int> handled = 0;
  handled = 0;
  const sighandler_t former = signal(SIGUSR1, [](int) { ++handled; });
  const Fd set(epoll_create1(0));
  sigset_t none;
  sigemptyset(&none);
  epoll_event event = {};
  for (const Stage::Part& waiter : std::vector<Stage::Part>{
           [&] { NOTE(ppoll(nullptr, 0, nullptr, &none)); },
           [&] { NOTE(pselect(0, nullptr, nullptr, nullptr, nullptr, &none)); },
           [&] { NOTE(epoll_pwait(set.get(), &event, 1, -1, &none)); }}) {
    const Link ready = Link::pipe();
    std::atomic<pid_t> thread = 0;
    stage.together({[&] {
                      const HeldSignal held(SIGUSR1);
                      thread = gettid();
                      ready.put("x");
                      waiter();
                    },
                    [&] {
                      EXPECT_EQ(ready.take(), "x");
                      dawdle();
                      tgkill(getpid(), thread, SIGUSR1);
                    }});
  }
  NOTE(handled.load());
  signal(SIGUSR1, former);
}

// Each of these is answered from the hosts file, or without any lookup.
SCENARIO(NamesResolveAlike) {
  for (const char* host : {"localhost", "127.0.0.1"}) {
    for (const char* service : {"80", "no such service"}) {
      addrinfo hints = {};
      hints.ai_family = AF_INET;
      hints.ai_flags = AI_CANONNAME;
      addrinfo* list = nullptr;
      NOTE_TEXT(gai_strerror(getaddrinfo(host, service, &hints, &list)));
      for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
        NOTE_TEXT(Address(entry->ai_addr, entry->ai_addrlen).to_string());
      }
      if (list != nullptr) freeaddrinfo(list);
    }
  }

  const Address loopback = Address::parse("127.0.0.1:80").value();
  for (const socklen_t room : {64, 2}) {
    Buffer host = {};
    Buffer service = {};
    NOTE_TEXT(gai_strerror(getnameinfo(loopback.data(), loopback.size(), host.data(), room,
                                       service.data(), 64, NI_NUMERICSERV)));
    NOTE_TEXT(std::string(host.data()) + service.data());
  }

  const auto describe = [](const hostent* entry) {
    if (entry == nullptr) return std::string("nothing");
    // In a buffer that is not aligned, some of glibc's lists are not either.
    const auto item = [](char** list, int index) {
      char* pointer = nullptr;
      std::memcpy(&pointer, reinterpret_cast<char*>(list) + (index * sizeof(char*)), sizeof(char*));
      return pointer;
    };
    std::string text = entry->h_name;
    for (int i = 0; const char* alias = item(entry->h_aliases, i); ++i) text += alias;
    for (int i = 0; const char* address = item(entry->h_addr_list, i); ++i) {
      text.append(address, entry->h_length);
    }
    return text;
  };
  const in_addr address = {htonl(INADDR_LOOPBACK)};
  NOTE_TEXT(describe(gethostbyname("localhost")));
  NOTE_TEXT(describe(gethostbyname("127.0.0.1")));
  NOTE_TEXT(describe(gethostbyname2("localhost", AF_INET)));
  NOTE_TEXT(describe(gethostbyaddr(&address, sizeof address, AF_INET)));
  NOTE_TEXT(describe(gethostbyname("1.2.3.4.5")));
  NOTE(h_errno);
  for (const std::size_t room : {1000, 8}) {
    std::vector<char> buffer(room + 1);
    hostent entry = {};
    hostent* found = nullptr;
    int error = 0;
    NOTE(gethostbyname_r("localhost", &entry, &buffer[1], room, &found, &error));
    NOTE_TEXT(describe(found));
    NOTE(gethostbyname2_r("localhost", AF_INET, &entry, &buffer[1], room, &found, &error));
    NOTE_TEXT(describe(found));
    NOTE(gethostbyaddr_r(&address, 4, AF_INET, &entry, &buffer[1], room, &found, &error));
    NOTE_TEXT(describe(found) + std::to_string(error));
  }
}

}  // namespace
}  // namespace fiberio::test
