// UdpSocket's receive_batch and send_batch.

#include <dlfcn.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"

namespace {

// A loopback socket always has room, and its errors cannot be timed. So a test may have this run
// before each recvmmsg and sendmmsg. It returns the errno to fail with, or 0.
std::function<int()> before_batch_syscall;

bool is_made_to_fail() {
  const int error = before_batch_syscall ? before_batch_syscall() : 0;
  errno = error;
  return error != 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int recvmmsg(int fd, mmsghdr* headers, unsigned count, int flags, timespec* timeout) {
  static const auto kReal = reinterpret_cast<decltype(&recvmmsg)>(dlsym(RTLD_NEXT, "recvmmsg"));
  return is_made_to_fail() ? -1 : kReal(fd, headers, count, flags, timeout);
}

extern "C" int sendmmsg(int fd, mmsghdr* headers, unsigned count, int flags) {
  static const auto kReal = reinterpret_cast<decltype(&sendmmsg)>(dlsym(RTLD_NEXT, "sendmmsg"));
  return is_made_to_fail() ? -1 : kReal(fd, headers, count, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace fiberio::test {
namespace {

class UdpBatchTest : public OnEachBackend {
 protected:
  using Texts = std::vector<std::string>;
  using Messages = std::vector<UdpSocket::Message>;

  // Slots, and the buffers that they refer to.
  struct Inbox {
    explicit Inbox(std::size_t count, std::size_t size = 8)
        : buffers(count, std::string(size, '\0')) {
      for (std::string& buffer : buffers) slots.push_back({buffer});
    }

    // Makes one call, and returns what is in the buffers of the slots that it has filled.
    Texts receive(UdpSocket& socket) {
      Texts texts(socket.receive_batch(slots).value());
      for (std::size_t i = 0; i < texts.size(); ++i) {
        texts[i] = buffers[i].substr(0, slots[i].datagram.size);
      }
      return texts;
    }

    Texts buffers;
    std::vector<UdpSocket::Slot> slots;
  };

  ~UdpBatchTest() override { before_batch_syscall = nullptr; }

  static UdpSocket bound() { return UdpSocket::bind("127.0.0.1:0").value(); }

  static Texts numbers(int count) {
    Texts texts(count);
    for (int i = 0; i < count; ++i) texts[i] = std::to_string(i);
    return texts;
  }

  static Messages addressed(const Texts& texts, const std::optional<Address>& peer) {
    Messages messages;
    for (const std::string& text : texts) messages.push_back({text, peer});
    return messages;
  }

  void send_all(const Texts& texts) {
    EXPECT_EQ(sender_.send_batch(addressed(texts, target_)).value(), texts.size());
  }

  UdpSocket sender_ = bound();
  UdpSocket receiver_ = bound();
  const Address origin_ = sender_.local_address().value();
  const Address target_ = receiver_.local_address().value();
  TestRuntime test_runtime_{1};
  Runtime& runtime_ = test_runtime_.get();
};
FIBERIO_ON_EACH_BACKEND(UdpBatchTest);

TEST_ON_BOTH(UdpBatchTest, AnyNumberOfDatagramsArriveInOrderOnTheSmallestStack) {
  const auto exchange = [&] {
    for (const int count : {1, 2, 15, 16, 17, 32, 33, 100}) {
      for (const int slots : {count, count + 1, 3000}) {
        send_all(numbers(count));
        EXPECT_EQ(Inbox(slots).receive(receiver_), numbers(count)) << slots << " slots";
      }
    }
  };
  runtime_.spawn({.stack_size = kMinStackSize}, exchange).join();
}

TEST_ON_BOTH(UdpBatchTest, WhatHasNoSlotWaitsForTheNextCall) {
  send_all({"a", "b", "c"});
  Inbox inbox(2);
  EXPECT_EQ(inbox.receive(receiver_), (Texts{"a", "b"}));
  EXPECT_EQ(inbox.receive(receiver_), Texts{"c"});
}

TEST_ON_BOTH(UdpBatchTest, AReceiveAfterABatchThatEmptiedTheSocketMissesNothing) {
  const auto exchange = [&] {
    Inbox inbox(4);
    Inbox single(1);
    for (int round = 0; round < 3; ++round) {
      send_all({"a"});
      EXPECT_EQ(inbox.receive(receiver_), Texts{"a"});
      send_all(numbers(6));
      EXPECT_EQ(inbox.receive(receiver_), numbers(4));
      EXPECT_EQ(single.receive(receiver_), Texts{"4"});
      EXPECT_EQ(inbox.receive(receiver_), Texts{"5"});
    }
  };
  runtime_.run(exchange);
  exchange();
  runtime_.run(exchange);
}

TEST_ON_BOTH(UdpBatchTest, EachDatagramNamesItsSenderAndSaysWhetherItWasCut) {
  send_all({"too long", "", "fits"});
  EXPECT_OK(receiver_.send_to("self", target_));
  Inbox inbox(5, 4);
  EXPECT_EQ(inbox.receive(receiver_), (Texts{"too ", "", "fits", "self"}));
  for (const int index : {0, 1, 2, 3}) {
    EXPECT_EQ(inbox.slots[index].datagram.truncated, index == 0);
    EXPECT_EQ(inbox.slots[index].datagram.sender, index < 3 ? origin_ : target_);
  }
}

TEST_ON_BOTH(UdpBatchTest, NoSlotsOrAnEmptyBufferIsRefusedAndTakesNothing) {
  send_all({"kept"});
  EXPECT_MENTIONS(receiver_.receive_batch({}).status(), "there are no slots");
  Inbox inbox(40);
  inbox.slots.back().buffer = {};
  EXPECT_CODE(receiver_.receive_batch(inbox.slots), kInvalidArgument);
  EXPECT_EQ(sender_.send_batch({}).value(), 0);
  EXPECT_EQ(Inbox(2).receive(receiver_), Texts{"kept"});
}

TEST_P(UdpBatchTest, AWildcardServerAnswersEachFromTheAddressThatItAsked) {
  for (const char* wildcard : {":0", "[::]:0"}) {
    absl::StatusOr<UdpSocket> server = UdpSocket::bind(wildcard);
    if (errno_of(server.status()) == EAFNOSUPPORT) continue;
    const std::string port = std::to_string(server->local_address()->port());
    const Messages questions = {{"?", Address::parse("127.0.0.2:" + port).value()},
                                {"?", Address::parse("127.0.0.3:" + port).value()}};
    EXPECT_EQ(sender_.send_batch(questions).value(), 2);

    Inbox inbox(2);
    ASSERT_EQ(inbox.receive(*server).size(), 2);
    Messages answers;
    for (const UdpSocket::Slot& slot : inbox.slots) {
      EXPECT_EQ(slot.datagram.sender.to_string(), origin_.to_string());
      answers.push_back({"!", slot.datagram.sender});
    }
    EXPECT_EQ(server->send_batch(answers).value(), 2);
    ASSERT_EQ(inbox.receive(sender_).size(), 2);
    for (const int i : {0, 1}) EXPECT_EQ(inbox.slots[i].datagram.sender, questions[i].peer);

    // This is how the kernel refuses a source address that the machine no longer has.
    before_batch_syscall = [] { return EINVAL; };
    EXPECT_EQ(server->send_batch(answers).value(), 2);
    before_batch_syscall = nullptr;
    EXPECT_EQ(inbox.receive(sender_), (Texts{"!", "!"}));
  }
}

TEST_ON_BOTH(UdpBatchTest, AConnectedSocketDropsWhatOthersHadSentAndLeavesNoGap) {
  UdpSocket stranger = bound();
  EXPECT_EQ(stranger.send_batch(addressed(numbers(20), target_)).value(), 20);
  for (const std::string& text : numbers(20)) {
    send_all({text});
    EXPECT_OK(stranger.send_to("stranger", target_));
  }
  EXPECT_OK(receiver_.connect(origin_));
  EXPECT_EQ(Inbox(64).receive(receiver_), numbers(20));
}

TEST_ON_BOTH(UdpBatchTest, ADatagramIsCutOnlyByTheSlotThatItEndsUpIn) {
  EXPECT_OK(bound().send_to("stranger", target_));
  send_all({"first", "second", "third"});
  EXPECT_OK(receiver_.connect(origin_));
  Inbox inbox(4);
  inbox.slots[1].buffer = inbox.slots[1].buffer.first(3);
  EXPECT_EQ(inbox.receive(receiver_), (Texts{"first", "sec", "third"}));
}

TEST_ON_BOTH(UdpBatchTest, AMessageWithoutAPeerNeedsAConnectedSocket) {
  const Messages messages = {{"named", target_}, {"unnamed"}, {"named", target_}};
  EXPECT_EQ(sender_.send_batch(messages).value(), 1);
  EXPECT_ERRNO(sender_.send_batch(std::span(messages).subspan(1)), EDESTADDRREQ);
  EXPECT_OK(sender_.connect(target_));
  EXPECT_EQ(sender_.send_batch(messages).value(), 3);
  EXPECT_EQ(Inbox(8).receive(receiver_), (Texts{"named", "named", "unnamed", "named"}));
}

TEST_ON_BOTH(UdpBatchTest, AShortCountStopsAtTheMessageThatCannotBeSent) {
  const Texts texts = {"a", "b", noise(65'508), "c"};
  const Messages messages = addressed(texts, target_);
  EXPECT_EQ(sender_.send_batch(messages).value(), 2);
  const absl::Status cause = sender_.send_batch(std::span(messages).subspan(2)).status();
  EXPECT_ERRNO(cause, EMSGSIZE);
  EXPECT_MENTIONS(cause, target_.to_string());
  EXPECT_EQ(sender_.send_batch(std::span(messages).subspan(3)).value(), 1);
  EXPECT_EQ(Inbox(8).receive(receiver_), (Texts{"a", "b", "c"}));
}

TEST_ON_BOTH(UdpBatchTest, ARefusalInTheMiddleOfASendIsReportedOnceByTheNextCall) {
  // A port that is connected elsewhere refuses, and no other program can take it meanwhile.
  EXPECT_OK(receiver_.connect(target_));
  EXPECT_OK(sender_.connect(target_));
  const Texts texts = numbers(3);
  Inbox inbox(2);
  for (const std::optional<Address>& peer : {std::optional<Address>(), std::optional(target_)}) {
    EXPECT_EQ(sender_.send_batch(addressed(texts, peer)).value(), 1);
    EXPECT_ERRNO(sender_.send_batch(addressed(texts, peer)), ECONNREFUSED);
    EXPECT_EQ(sender_.send_batch(addressed(texts, peer)).value(), 1);
    EXPECT_ERRNO(sender_.receive_batch(inbox.slots), ECONNREFUSED);
  }
}

TEST_ON_BOTH(UdpBatchTest, OneMessagesOwnErrorIsNotBlamedOnTheNextCall) {
  EXPECT_OK(sender_.connect(target_));
  // The kernel refuses the loopback network's broadcast address, without SO_BROADCAST.
  const Address everybody =
      Address::parse("127.255.255.255:" + std::to_string(target_.port())).value();
  const std::array<UdpSocket::Message, 2> messages = {{{"a"}, {"b", everybody}}};
  EXPECT_EQ(sender_.send_batch(messages).value(), 1);
  EXPECT_OK(sender_.send("c"));
}

TEST_P(UdpBatchTest, ARefusalInTheMiddleOfAReceiveIsReportedOnceByTheNextCall) {
  const Timeout hang(1min);
  send_all(numbers(100));
  before_batch_syscall = [calls = 0]() mutable { return ++calls == 2 ? ECONNREFUSED : 0; };
  Inbox inbox(100);
  const std::size_t before = inbox.receive(receiver_).size();
  EXPECT_ERRNO(receiver_.receive_batch(inbox.slots), ECONNREFUSED);
  EXPECT_EQ(inbox.receive(receiver_).size(), 100 - before);
}

TEST_P(UdpBatchTest, ASendWaitsForRoomAndGoesOnWhereItStopped) {
  before_batch_syscall = [calls = 0]() mutable { return ++calls == 2 ? EAGAIN : 0; };
  runtime_.run([&] { send_all(numbers(100)); });
  EXPECT_EQ(Inbox(200).receive(receiver_), numbers(100));
}

TEST_P(UdpBatchTest, ASendThatIsClosedOrInterruptedUnderAWaitSaysHowManyItSent) {
  const Texts texts = numbers(100);
  for (const bool closes : {false, true}) {
    before_batch_syscall = [calls = 0]() mutable { return ++calls > 1 ? EAGAIN : 0; };
    auto fiber = runtime_.spawn([&] { return sender_.send_batch(addressed(texts, target_)); });
    settle();
    closes ? sender_.close() : fiber.cancel();
    const std::size_t sent = fiber.join().value();
    before_batch_syscall = nullptr;
    EXPECT_EQ(Inbox(100).receive(receiver_), numbers(int(sent)));
  }
  EXPECT_ERRNO(sender_.send_batch(addressed(texts, target_)), EBADF);
}

TEST_ON_BOTH(UdpBatchTest, AReceiveEndsOnADatagramAnInterruptionOrTheSocketsDestruction) {
  Inbox inbox(4);
  const auto start = [&] {
    auto fiber = runtime_.spawn([&] { return receiver_.receive_batch(inbox.slots); });
    settle();
    return fiber;
  };
  auto served = start();
  send_all({"x"});
  EXPECT_EQ(served.join().value(), 1);

  send_all({"kept"});
  {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(receiver_.receive_batch(inbox.slots));
    EXPECT_TIMED_OUT(sender_.send_batch(addressed({"lost"}, target_)));
  }
  EXPECT_EQ(inbox.receive(receiver_), Texts{"kept"});

  auto closed = start();
  runtime_.run([&] { const UdpSocket destroyed = std::move(receiver_); });
  EXPECT_ERRNO(closed.join(), EBADF);
  EXPECT_ERRNO(receiver_.receive_batch(inbox.slots), EBADF);
  EXPECT_ERRNO(receiver_.send_batch(addressed({"lost"}, target_)), EBADF);
}

}  // namespace
}  // namespace fiberio::test
