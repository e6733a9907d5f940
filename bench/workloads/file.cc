#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <fiberio/fiberio.h>

#include "peers/bare_thread.h"
#include "support/posix.h"
#include "support/require.h"
#include "workloads/subject.h"
#include "workloads/workloads.h"

#ifdef HAVE_LIBURING
#include "peers/bare_ring.h"
#endif

namespace fiberio::bench {
namespace {

constexpr int kInFlight = 64;
constexpr std::size_t kBlockBytes = 4096;
constexpr std::uint64_t kBlocks = 16'384;

// Every word of a block holds the block's offset.
struct alignas(kBlockBytes) Block {
  std::span<char> bytes() { return {reinterpret_cast<char*>(words.data()), kBlockBytes}; }

  std::array<std::uint64_t, kBlockBytes / sizeof(std::uint64_t)> words = {};
};

// Just written, so it is in the page cache, and has no name, so nothing is left behind.
UniqueFd file_of_blocks() {
  std::string path = std::filesystem::temp_directory_path() / "fiberio-XXXXXX";
  UniqueFd file(checked(mkstemp(path.data()), "mkstemp"));
  checked(unlink(path.c_str()), "unlink");
  Block block;
  for (std::uint64_t i = 0; i < kBlocks; ++i) {
    block.words.fill(i * kBlockBytes);
    require(checked(write(file.get(), block.words.data(), kBlockBytes), "write") == kBlockBytes,
            "the temporary folder is full");
  }
  return file;
}

// Hands out the same offsets to every contender, and checks what comes back. For one thread.
class RandomReads {
 public:
  explicit RandomReads(std::int64_t count) : unstarted_(count) {}

  // Picks the slot's next offset, unless all reads have been started.
  bool start(std::size_t slot) {
    if (unstarted_ == 0) return false;
    --unstarted_;
    offsets_[slot] = random_() % kBlocks * kBlockBytes;
    return true;
  }
  [[nodiscard]] std::uint64_t offset(std::size_t slot) const { return offsets_[slot]; }
  std::span<char> buffer(std::size_t slot) { return blocks_[slot].bytes(); }

  void finish(std::size_t slot, std::size_t size) {
    const auto& words = blocks_[slot].words;
    require(size == kBlockBytes && words.front() == offset(slot) && words.back() == offset(slot),
            "a read gave the wrong data");
    ++finished_;
  }
  [[nodiscard]] std::int64_t finished() const { return finished_; }

 private:
  std::int64_t unstarted_;
  std::int64_t finished_ = 0;
  std::minstd_rand random_;
  std::array<std::uint64_t, kInFlight> offsets_ = {};
  std::vector<Block> blocks_ = std::vector<Block>(kInFlight);
};

void read_with_fibers(const UniqueFd& fd, RandomReads& reads) {
  File file = require_ok(File::open("/proc/self/fd/" + std::to_string(fd.get())));
  Fiberio::run_together(kInFlight, [&](int slot) {
    while (reads.start(slot)) {
      reads.finish(slot, require_ok(file.read_at(reads.offset(slot), reads.buffer(slot))));
    }
  });
}

#ifdef HAVE_LIBURING
void read_with_bare_ring(const UniqueFd& fd, RandomReads& reads) {
  BareRing ring(kInFlight);
  int in_flight = 0;
  const auto start = [&](std::size_t slot) {
    if (!reads.start(slot)) return;
    io_uring_prep_read(ring.add(slot), fd.get(), reads.buffer(slot).data(), kBlockBytes,
                       reads.offset(slot));
    ++in_flight;
  };
  for (int slot = 0; slot < kInFlight; ++slot) start(slot);
  while (in_flight > 0) {
    ring.turn([&](const io_uring_cqe& completion) {
      --in_flight;
      reads.finish(completion.user_data, ring_checked(completion.res, "read"));
      start(completion.user_data);
    });
  }
}
#endif

struct ReadDriver {
  void (*read_all)(const UniqueFd&, RandomReads&);

  Figures operator()(auto& /*subject*/, std::int64_t count) const {
    const UniqueFd file = file_of_blocks();
    RandomReads reads(count);
    const auto start = Clock::now();
    read_all(file, reads);
    const auto elapsed = Clock::now() - start;
    require(reads.finished() == count, "some reads were not made");
    return {{kTime, nanoseconds_each(elapsed, count)}};
  }
};

}  // namespace

Workload random_reads_on_io_uring() {
  Workload workload = {
      .name = "file/io_uring",
      .operations = 200'000,
      .contenders = {},
      .rows = {{.label = "Random 4 KiB reads, io_uring",
                .figure = kTime,
                .unit = "ns",
                // That is, at least 0.9 of its rate.
                .target = Target{.at_most = 1.11, .times = BareThread::kName}}},
  };
#ifdef HAVE_LIBURING
  if (!check_backend(Backend::io_uring).ok()) return workload;
  workload.contenders = {
      under_policy(built_in(kDefaultPolicy), ReadDriver{read_with_fibers}, 1, Backend::io_uring),
      peer<BareThread>(ReadDriver{read_with_bare_ring})};
#endif
  return workload;
}

Workload random_reads_on_epoll() {
  return {
      .name = "file/epoll",
      .operations = 30'000,
      .contenders = {under_policy(built_in(kDefaultPolicy), ReadDriver{read_with_fibers}, 1,
                                  Backend::epoll)},
      .rows = {{.label = "Random 4 KiB reads, epoll's offload", .figure = kTime, .unit = "ns"}},
  };
}

}  // namespace fiberio::bench
