// Transfers beyond plain reads and writes, and the files and settings on which a wait is wrong.

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "fiberio/hooks/scenario.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(Transfers, 1, 3);

long splice_on(const Fd& from, const Fd& to, std::size_t size, unsigned flags = 0) {
  return splice(from.get(), nullptr, to.get(), nullptr, size, flags);
}

// The messages of a recvmmsg or sendmmsg.
struct Messages {
  explicit Messages(std::vector<std::string> all) : texts(std::move(all)), parts(texts.size()) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      parts[i] = {texts[i].data(), texts[i].size()};
      headers.emplace_back().msg_hdr.msg_iov = &parts[i];
      headers.back().msg_hdr.msg_iovlen = 1;
    }
  }
  static Messages room_for(int count) {
    return Messages(std::vector<std::string>(count, std::string(8, '\0')));
  }

  std::string receive(const Fd& fd, int flags, timespec* timeout = nullptr) {
    const int count = recvmmsg(fd.get(), headers.data(), size(), flags, timeout);
    std::string seen = outcome(count);
    for (int i = 0; i < count; ++i) seen += " " + texts[i].substr(0, headers[i].msg_len);
    return seen;
  }
  std::string send(const Fd& fd, int flags = 0) {
    const int count = sendmmsg(fd.get(), headers.data(), size(), flags);
    std::string seen = outcome(count);
    for (int i = 0; i < count; ++i) seen += " " + std::to_string(headers[i].msg_len);
    return seen;
  }
  [[nodiscard]] unsigned size() const { return static_cast<unsigned>(headers.size()); }

  std::vector<std::string> texts;
  std::vector<iovec> parts;
  std::vector<mmsghdr> headers;
};

SCENARIO_IN(Transfers, SpliceAndTeeWaitForTheirSource) {
  const Link target = Link::pipe();
  for (const Link& source : {Link::tcp(), Link::local(), Link::pipe()}) {
    with_later(
        stage, [&] { NOTE(splice_on(source.in, target.out, 100)); }, [&] { source.put("abc"); });
    NOTE_TEXT(target.take());
  }
  const Link source = Link::pipe();
  const Link socket = Link::tcp();
  with_later(
      stage, [&] { NOTE(tee(source.in.get(), target.out.get(), 100, 0)); },
      [&] { source.put("twice"); });
  NOTE(splice_on(source.in, socket.out, 2));
  NOTE(splice_on(source.in, socket.out, 100));
  NOTE_TEXT(target.take() + read_up_to(socket.in.get(), 5));
  with_later(
      stage, [&] { NOTE(splice_on(source.in, socket.out, 100)); }, [&] { source.put("late"); });
}

SCENARIO_IN(Transfers, SpliceWaitsForRoomAndLosesNothing) {
  for (Link (*make)() : {Link::tcp, +[] { return Link::local(); }, +[] { return Link::pipe(); }}) {
    Link source = Link::pipe();
    Link target = make();
    std::string received;
    stage.together({[&] {
                      source.put(flood());
                      source.out.close();
                    },
                    [&] {
                      while (splice_on(source.in, target.out, flood().size()) > 0) continue;
                      target.out.close();
                    },
                    [&] {
                      dawdle();
                      received = read_up_to(target.in.get(), 2 * flood().size());
                    }});
    NOTE(received == flood());
  }
}

SCENARIO_IN(Transfers, SpliceDoesNotWaitWhereTheKernelWouldNot) {
  const Link empty = Link::pipe();
  const Link other = Link::pipe();
  const Link tcp = Link::tcp();
  const Link local = Link::local();
  NOTE(splice_on(empty.in, tcp.out, 1, SPLICE_F_NONBLOCK));
  NOTE(splice_on(empty.in, other.out, 1, SPLICE_F_NONBLOCK));
  NOTE(splice_on(local.in, other.out, 1, SPLICE_F_NONBLOCK));
  NOTE(splice_on(empty.in, empty.out, 1));
  NOTE(splice_on(empty.out, tcp.out, 1));
  NOTE(splice_on(tcp.in, local.out, 1));
  NOTE(tee(tcp.in.get(), other.out.get(), 1, 0));
  off64_t offset = 0;
  NOTE(splice(empty.in.get(), &offset, tcp.out.get(), nullptr, 1, 0));
  set_option(tcp.in.get(), SO_RCVTIMEO, kMoment);
  NOTE(splice_on(tcp.in, other.out, 1));
  // What a full socket has not taken stays in the pipe.
  fill_without_waiting(local.out.get());
  set_option(local.out.get(), SO_SNDTIMEO, kMoment);
  other.put("kept");
  NOTE(splice_on(other.in, local.out, 4));
  NOTE_TEXT(other.take());
  fcntl(local.in.get(), F_SETFL, O_NONBLOCK);
  NOTE(splice_on(local.out, other.out, 1, SPLICE_F_NONBLOCK));
}

SCENARIO_IN(Transfers, SpliceTakesPacketsAsBytesAndFindsThatAPipeHasNoWriter) {
  const Link packets = Link::pipe(O_DIRECT);
  const Link socket = Link::local();
  packets.put("aaa");
  packets.put("bbbb");
  NOTE(splice_on(packets.in, socket.out, 5));
  NOTE_TEXT(socket.take());
  NOTE_TEXT(packets.take());
  const Link unwritten = named_pipe(TemporaryFolder(), false);
  NOTE(splice_on(unwritten.in, Fd(memfd_create("file", 0)), 1));
  NOTE(splice_on(unwritten.in, socket.out, 1));
}

TEST_P(Transfers, ASpliceThatWaitsForOneEndSparesTheNextFileAtTheOther) {
  const Link pipe = Link::pipe();
  const Link first = Link::local();
  const Link next = Link::local();
  Fiber<std::string> splicer =
      runtime().spawn([&] { return outcome(splice_on(pipe.in, first.out, 100)); });
  settle();
  dup2(next.out.get(), first.out.get());
  pipe.put("secret");
  EXPECT_EQ(splicer.join(), "EBADF");
  EXPECT_EQ(pipe.take(), "secret");
}

TEST_P(Transfers, UrgentDataDoesNotMakeAWaitSpinAfterAHookedOne) {
  const Link link = Link::tcp();
  Fiber<std::string> hooked = runtime().spawn([&] { return link.take(); });
  settle();
  link.put("x");
  EXPECT_EQ(hooked.join(), "x");
  send(link.out.get(), "!", 1, MSG_OOB);
  Fiber<absl::Status> waiter = runtime().spawn([&] { return wait_readable(link.in.get()); });
  settle();
  link.put("y");
  EXPECT_OK(waiter.join());
}

SCENARIO_IN(Transfers, RecvmmsgWaitsForAllOrForOne) {
  const Link link = Link::local(SOCK_DGRAM);
  Messages three = Messages::room_for(3);
  NOTE_TEXT(three.receive(link.in, MSG_DONTWAIT));
  with_later(
      stage, [&] { NOTE_TEXT(three.receive(link.in, 0)); },
      [&] {
        for (const char* text : {"a", "", "ccc"}) {
          send(link.out.get(), text, std::strlen(text), 0);
          dawdle();
        }
      });
  with_later(
      stage, [&] { NOTE_TEXT(three.receive(link.in, MSG_WAITFORONE)); }, [&] { link.put("one"); });
  // Its own timeout ends no wait, and the socket's does.
  timespec timeout = {.tv_sec = 0, .tv_nsec = 1};
  with_later(
      stage, [&] { NOTE_TEXT(three.receive(link.in, 0, &timeout)); }, [&] { link.put("late"); });
  NOTE(timeout.tv_nsec);
  set_option(link.in.get(), SO_RCVTIMEO, kMoment);
  link.put("only");
  NOTE_TEXT(three.receive(link.in, 0));
  NOTE_TEXT(three.receive(link.in, 0));
}

SCENARIO_IN(Transfers, SendmmsgSendsEveryMessageWhole) {
  const Link stream = Link::tcp();
  Messages large({flood(), "between", flood()});
  std::string received;
  with_later(
      stage, [&] { NOTE_TEXT(large.send(stream.out)); },
      [&] { received = read_up_to(stream.in.get(), (2 * flood().size()) + 7); });
  NOTE(received == flood() + "between" + flood());

  const Link datagrams = Link::local(SOCK_DGRAM);
  fill_without_waiting(datagrams.out.get());
  Messages small({"a", "bb"});
  NOTE_TEXT(small.send(datagrams.out, MSG_DONTWAIT));
  with_later(
      stage, [&] { NOTE_TEXT(small.send(datagrams.out)); },
      [&] {
        while (datagrams.take() != "bb") continue;
      });
}

SCENARIO_IN(Transfers, ANegativeSocketTimeoutMeansNoWaitUntilItIsChanged) {
  constexpr timeval kPast = {.tv_sec = -1, .tv_usec = 0};
  Link link = Link::local();
  set_option(link.in.get(), SO_RCVTIMEO, kPast);
  NOTE_TEXT(link.take());
  link.in = Fd(dup(link.in.get()));
  NOTE_TEXT(link.take());
  set_option(link.in.get(), SO_RCVTIMEO, timeval());
  with_later(stage, [&] { NOTE_TEXT(link.take()); }, [&] { link.put("waited"); });
  fill_without_waiting(link.out.get());
  set_option(link.out.get(), SO_SNDTIMEO, kPast);
  NOTE(write(link.out.get(), "x", 1));
  const Bound listener;
  set_option(listener.fd.get(), SO_RCVTIMEO, kPast);
  NOTE(accept(listener.fd.get(), nullptr, nullptr));
}

SCENARIO_IN(Transfers, ANamedPipeTakesWritesUntilItIsFull) {
  for (const auto& [capacity, piece] : {std::pair{8192, 1024}, {4096, 128}}) {
    const Link link = named_pipe(TemporaryFolder());
    NOTE(fcntl(link.out.get(), F_SETPIPE_SZ, capacity));
    for (int total = 0; total < capacity; total += piece) link.put(flood().substr(0, piece));
    NOTE(std::ssize(link.take(capacity)));
  }
  const Link packets = named_pipe(TemporaryFolder());
  fcntl(packets.out.get(), F_SETFL, O_DIRECT);
  packets.put("one");
  packets.put("two");
  NOTE_TEXT(packets.take());
}

SCENARIO_IN(Transfers, FilesThatNeverPollAsReadyStillAnswer) {
  const Fd timer(timerfd_create(CLOCK_MONOTONIC, 0));
  const Fd set(epoll_create1(0));
  std::uint64_t word = 0;
  NOTE(write(timer.get(), &word, sizeof word));
  NOTE(write(set.get(), &word, sizeof word));
  NOTE(read(set.get(), &word, sizeof word));
}

SCENARIO_IN(Transfers, AnEventfdWaitsWhenItIsEmptyAndWhenItIsFull) {
  const Fd counter(eventfd(0, 0));
  eventfd_t value = 0;
  with_later(
      stage, [&] { NOTE(eventfd_read(counter.get(), &value)); },
      [&] { eventfd_write(counter.get(), 7); });
  NOTE(static_cast<long>(value));
  NOTE(eventfd_write(counter.get(), UINT64_MAX - 1));
  with_later(
      stage, [&] { NOTE(eventfd_write(counter.get(), 1)); },
      [&] { eventfd_read(counter.get(), &value); });
}

// After this the hooks take the descriptor for a busy one, and wait for it on trust.
void read_briskly(Stage& stage, const Link& link) {
  for (int round = 0; round < 3; ++round) {
    with_later(stage, [&] { NOTE_TEXT(link.take()); }, [&] { link.put("x"); });
  }
}

SCENARIO_IN(Transfers, ABusySocketNoticesChangesThatNoHookHasSeen) {
  const Link link = Link::tcp();
  read_briskly(stage, link);
  syscall(SYS_fcntl, link.in.get(), F_SETFL, O_NONBLOCK);
  NOTE_TEXT(link.take());

  const Link replaced = Link::tcp();
  const Link next = Link::local();
  read_briskly(stage, replaced);
  syscall(SYS_dup3, next.in.get(), replaced.in.get(), 0);
  with_later(stage, [&] { NOTE_TEXT(replaced.take()); }, [&] { next.put("new"); });
}

SCENARIO_IN(Transfers, APollOfABusySocketFindsWhatHasComeSinceItsLastRead) {
  Link link = Link::tcp();
  pollfd entry = {link.in.get(), POLLIN | POLLRDHUP, 0};
  read_briskly(stage, link);
  NOTE(poll(&entry, 1, 1));
  read_briskly(stage, link);
  link.put("there");
  NOTE(poll(&entry, 1, -1));
  NOTE_TEXT(link.take(2));
  NOTE(poll(&entry, 1, -1));
  NOTE_TEXT(link.take());
  link.out.close();
  NOTE(poll(&entry, 1, -1));
  NOTE(entry.revents);
}

}  // namespace
}  // namespace fiberio::test
