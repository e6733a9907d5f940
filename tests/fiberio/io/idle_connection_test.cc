#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/heap.h"
#include "worker/worker.h"

namespace fiberio::test {
namespace {

class IdleConnectionTest : public OnEachBackend {
 protected:
  // Has each of many connections echo a large message by `echo`, and returns what each then holds.
  static std::int64_t bytes_held_by(void (*echo)(Stream&)) {
    constexpr int kConnections = 40;
    const std::string message = std::string(100'000, 'x') + "\n";
    Runtime runtime({.workers = 1, .backend = GetParam()});
    std::vector<StreamPair> pairs;
    std::generate_n(std::back_inserter(pairs), kConnections, StreamPair::connect);
    std::vector<Fiber<>> fibers;
    const std::int64_t before = live_heap_bytes();
    for (StreamPair& pair : pairs) {
      fibers.push_back(runtime.spawn([&] { echo(pair.server); }));
      EXPECT_OK(pair.client.write_all(message));
      EXPECT_OK(read_exactly(pair.client, message.size()));
    }
    settle();
    runtime.run([] { detail::Worker::current()->buffers().empty_out(); });
    return (live_heap_bytes() - before) / kConnections;
  }
};
FIBERIO_ON_EACH_BACKEND(IdleConnectionTest);

// The smallest buffer is a page.
constexpr std::int64_t kLessThanABuffer = 3000;

TEST_P(IdleConnectionTest, CopyHoldsNoBuffer) {
  EXPECT_LT(bytes_held_by([](Stream& stream) { copy(stream, stream).IgnoreError(); }),
            kLessThanABuffer);
}

TEST_P(IdleConnectionTest, NeitherDoesABufferedReaderOrAWriteQueue) {
  const auto echo_lines = [](Stream& stream) {
    BufferedReader reader(stream, std::size_t{1} << 20);
    WriteQueue queue(stream);
    for (;;) {
      const absl::StatusOr<std::string> line = reader.read_line();
      if (!line.ok() || !queue.write(*line + "\n").ok()) return;
    }
  };
  EXPECT_LT(bytes_held_by(echo_lines), kLessThanABuffer);
}

}  // namespace
}  // namespace fiberio::test
