// The servers here answer each datagram with a copy, until an empty one comes.

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <future>
#include <span>
#include <string>
#include <thread>

#include <fiberio/fiberio.h>

#include "peers/bare_thread.h"
#include "support/posix.h"
#include "support/thread_cpu_clock.h"
#include "workloads/echo_driver.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

namespace fiberio::bench {
namespace {

constexpr std::size_t kDatagramsInFlight = 64;
using Payload = std::array<std::int64_t, 8>;
using DatagramBuffer = std::array<char, 1500>;

// The headers of recvmmsg and sendmmsg, each with a buffer and room for an address.
struct BareBatch {
  BareBatch() {
    for (std::size_t i = 0; i < kDatagramsInFlight; ++i) {
      parts[i] = {.iov_base = buffers[i].data(), .iov_len = buffers[i].size()};
      headers[i].msg_hdr.msg_name = &peers[i];
      headers[i].msg_hdr.msg_namelen = sizeof peers[i];
      headers[i].msg_hdr.msg_iov = &parts[i];
      headers[i].msg_hdr.msg_iovlen = 1;
    }
  }
  BareBatch(const BareBatch&) = delete;
  BareBatch& operator=(const BareBatch&) = delete;

  // Returns the count of datagrams that were there.
  std::size_t receive(int fd) {
    const int count = recvmmsg(fd, headers.data(), kDatagramsInFlight, MSG_DONTWAIT, nullptr);
    return count < 0 && errno == EAGAIN ? 0 : checked(count, "recvmmsg");
  }

  // Sends the first buffers, each as long as its msg_len says.
  void send(int fd, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) parts[i].iov_len = headers[i].msg_len;
    const std::size_t sent = checked(sendmmsg(fd, headers.data(), unsigned(count), 0), "sendmmsg");
    require(sent == count, "sendmmsg stopped short");
    for (std::size_t i = 0; i < count; ++i) parts[i].iov_len = buffers[i].size();
  }

  std::array<DatagramBuffer, kDatagramsInFlight> buffers = {};
  std::array<sockaddr_in, kDatagramsInFlight> peers = {};
  std::array<iovec, kDatagramsInFlight> parts = {};
  std::array<mmsghdr, kDatagramsInFlight> headers = {};
};

void echo_in_batches(UdpSocket& socket) {
  std::array<DatagramBuffer, kDatagramsInFlight> buffers = {};
  std::array<UdpSocket::Slot, kDatagramsInFlight> slots;
  std::array<UdpSocket::Message, kDatagramsInFlight> replies;
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i].buffer = buffers[i];
  for (;;) {
    const std::size_t count = require_ok(socket.receive_batch(slots));
    if (slots.front().datagram.size == 0) return;
    for (std::size_t i = 0; i < count; ++i) {
      const auto& [buffer, datagram] = slots[i];
      replies[i] = {.data = {buffer.data(), datagram.size}, .peer = datagram.sender};
    }
    const std::size_t sent = require_ok(socket.send_batch(std::span(replies).first(count)));
    require(sent == count, "send_batch stopped short");
  }
}

void echo_singly(UdpSocket& socket) {
  for (DatagramBuffer buffer = {};;) {
    const UdpSocket::Datagram datagram = require_ok(socket.receive(buffer));
    if (datagram.size == 0) return;
    require_ok(socket.send_to({buffer.data(), datagram.size}, datagram.sender));
  }
}

// A batch that is not full has emptied the socket, so the loop waits without another attempt.
void bare_echo_in_batches(UdpSocket& socket) {
  const UniqueFd fd(require_ok(socket.release()));
  Epoll epoll;
  epoll.watch(fd);
  for (BareBatch batch;;) {
    const std::size_t count = batch.receive(fd.get());
    if (count > 0 && batch.headers.front().msg_len == 0) return;
    if (count > 0) batch.send(fd.get(), count);
    if (count < kDatagramsInFlight) epoll.wait();
  }
}

void bare_echo_singly(UdpSocket& socket) {
  const UniqueFd fd(require_ok(socket.release()));
  Epoll epoll;
  epoll.watch(fd);
  for (DatagramBuffer buffer = {};;) {
    sockaddr_in storage = {};
    auto* sender = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    const auto size =
        recvfrom(fd.get(), buffer.data(), buffer.size(), MSG_DONTWAIT, sender, &length);
    if (size == 0) return;
    if (size < 0 && errno == EAGAIN) {
      epoll.wait();
    } else {
      checked(sendto(fd.get(), buffer.data(), checked(size, "recvfrom"), 0, sender, length),
              "sendto");
    }
  }
}

// Keeps numbered datagrams in flight, polls without sleeping, and checks every reply.
class UdpEchoClient {
 public:
  UdpEchoClient(const Address& server, std::size_t in_flight) : in_flight_(in_flight) {
    checked(connect(fd_.get(), server.data(), server.size()), "connect");
    for (mmsghdr& header : batch_.headers) header.msg_hdr.msg_name = nullptr;
  }
  UdpEchoClient(const UdpEchoClient&) = delete;
  UdpEchoClient& operator=(const UdpEchoClient&) = delete;
  ~UdpEchoClient() { checked(send(fd_.get(), "", 0, 0), "send"); }

  void exchange(std::int64_t requests) {
    // In polls and not in time, so that suspending the program does not count as a stall.
    constexpr int kMaxEmptyReceives = 50'000'000;
    const std::int64_t end = sent_ + requests;
    for (int empty_receives = 0; answered_ < end;) {
      top_up(std::min(end, answered_ + std::int64_t(in_flight_)));
      const std::size_t count = batch_.receive(fd_.get());
      for (std::size_t i = 0; i < count; ++i) check_reply(i);
      empty_receives = count == 0 ? empty_receives + 1 : 0;
      require(empty_receives < kMaxEmptyReceives, "the UDP echo server stopped answering");
      if (count == 0 && shares_cpu_) std::this_thread::yield();
    }
  }

 private:
  static Payload payload(std::int64_t number) {
    Payload words = {};
    words.fill(number);
    return words;
  }

  void top_up(std::int64_t until) {
    std::size_t count = 0;
    for (; sent_ < until; ++count) {
      std::memcpy(batch_.buffers[count].data(), payload(sent_++).data(), sizeof(Payload));
      batch_.headers[count].msg_len = sizeof(Payload);
    }
    if (count > 0) batch_.send(fd_.get(), count);
  }

  void check_reply(std::size_t index) {
    const Payload due = payload(answered_++);
    require(batch_.headers[index].msg_len == sizeof due &&
                std::memcmp(batch_.buffers[index].data(), due.data(), sizeof due) == 0,
            "a datagram was lost, or came back changed");
  }

  const UniqueFd fd_{checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")};
  const std::size_t in_flight_;
  const bool shares_cpu_ = has_one_cpu();
  BareBatch batch_;
  std::int64_t sent_ = 0;
  std::int64_t answered_ = 0;
};

struct UdpEchoDriver {
  void (*serve)(UdpSocket&);
  std::size_t in_flight;

  Figures operator()(auto& /*subject*/, std::int64_t requests) const { return measure(requests); }

  [[nodiscard]] Figures measure(std::int64_t requests) const {
    UdpSocket socket = require_ok(UdpSocket::bind("127.0.0.1:0"));
    const ThreadCpuClock server_clock;
    auto figures = std::async(std::launch::async, [&, to = require_ok(socket.local_address())] {
      pin_thread(Role::driver);
      UdpEchoClient client(to, in_flight);
      client.exchange(requests / 20);
      const auto start = Clock::now();
      const auto cpu_at_start = server_clock.now();
      client.exchange(requests);
      const auto cpu = server_clock.now() - cpu_at_start;
      return Figures{{kTime, nanoseconds_each(Clock::now() - start, requests)},
                     {kServerCpu, nanoseconds_each(cpu, requests) / 1000}};
    });
    serve(socket);
    return figures.get();
  }
};

Workload udp_echo(const std::string& name, const std::string& label, Backend backend,
                  UdpEchoDriver own, UdpEchoDriver floor) {
  Workload workload = {.name = "udp/" + name + "/" + name_of(backend),
                       .operations = own.in_flight > 1 ? kEchoRequests : kEchoRequests / 5,
                       .contenders = {},
                       .rows = {{.label = "UDP " + label + ", " + name_of(backend),
                                 .figure = kServerCpu,
                                 .unit = "us/request",
                                 .target = times(1.1, BareThread::kName)}}};
  if (check_backend(backend).ok()) {
    workload.contenders = {under_policy(built_in(kDefaultPolicy), own, 1, backend),
                           peer<BareThread>(floor)};
  }
  return workload;
}

}  // namespace

Workload udp_echo_in_batches(Backend backend, std::size_t in_flight) {
  require(in_flight <= kDatagramsInFlight, "the UDP client has too few buffers");
  const std::string count = std::to_string(in_flight);
  return udp_echo("batches/" + count, "batches, " + count + " in flight", backend,
                  {echo_in_batches, in_flight}, {bare_echo_in_batches, in_flight});
}

Workload udp_echo_singly(Backend backend) {
  return udp_echo("single", "singly, 64 in flight", backend, {echo_singly, kDatagramsInFlight},
                  {bare_echo_singly, kDatagramsInFlight});
}

}  // namespace fiberio::bench
