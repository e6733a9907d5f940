// A cached file, sent over one TCP connection again and again.

#include <sys/sendfile.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include <fiberio/fiberio.h>

#include "io/io.h"
#include "io/pattern_files.h"
#include "io/stream_client.h"
#include "peers/bare_listener.h"
#include "workloads/both_backends.h"
#include "workloads/fiber_listener.h"
#include "workloads/server_driver.h"

namespace fiberio::bench {
namespace {

class FileSender : public FiberListener {
 public:
  using FiberListener::FiberListener;

  void send(const std::filesystem::path& path, std::size_t size, std::int64_t times) {
    const File file = require_ok(File::open(path));
    TcpStream stream = accept();
    for (std::int64_t i = 0; i < times; ++i) {
      require(require_ok(send_file(file, stream)) == size, "send_file gave the wrong count");
    }
  }
};

class BareFileSender : public BareListener {
 public:
  using BareListener::BareListener;

  void send(const std::filesystem::path& path, std::size_t size, std::int64_t times) const {
    const UniqueFd file = open_to_read(path);
    const UniqueFd socket = accept();
    for (std::int64_t i = 0; i < times; ++i) {
      for (off_t offset = 0; std::cmp_less(offset, size);) {
        checked(sendfile(socket.get(), file.get(), &offset, size - offset), "sendfile");
      }
    }
  }
};

template <class Sender>
Figures send_repeatedly(std::size_t size, std::int64_t times) {
  const PatternFiles files(1, size);
  const std::string contents = pattern(size);
  Sender sender(any_loopback_port());
  // The sender runs ahead of the client, so the measurement has to cover the whole connection.
  const auto load = [&, address = sender.address()](const ServerCpuClock& clock) {
    return measure_server(clock, times,
                          [&] { receive_repeated(contents, times, connect_to(address)); });
  };
  return run_with_client([&] { sender.send(files.path(0), size, times); }, load);
}

Workload file_sends(const std::string& label, std::size_t size, std::int64_t times) {
  return {.name = "send_file/" + std::to_string(size),
          .operations = times,
          .contenders = beside_floor(std::bind_front(send_repeatedly<FileSender>, size),
                                     std::bind_front(send_repeatedly<BareFileSender>, size)),
          .rows = {{"send_file of " + label + ", CPU", kServerCpu, "us/file", times_floor(1.1)}}};
}

}  // namespace

std::vector<Workload> send_file_workloads() {
  return {file_sends("16 MiB", 16 << 20, 30), file_sends("64 KiB", 64 << 10, 8000),
          file_sends("4 KiB", 4096, 40'000)};
}

}  // namespace fiberio::bench
