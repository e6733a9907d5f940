// Reads of files that are in the page cache.

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>

#include <fiberio/fiberio.h>

#include "io/io.h"
#include "io/pattern_files.h"
#include "workloads/both_backends.h"

namespace fiberio::bench {
namespace {

void require_pattern(std::string_view data, std::size_t size, std::uint64_t offset) {
  require(data.size() == size && samples_match_pattern(data, offset), "a read gave the wrong data");
}

// Times read(i) for `count` values of i below `choices`, the same ones for every contender.
Figures time_random_reads(std::int64_t count, std::size_t choices,
                          absl::FunctionRef<void(std::size_t)> read) {
  std::minstd_rand random;
  for (std::int64_t i = 0; i < count / 10; ++i) read(random() % choices);  // Warms up.
  const auto start = Clock::now();
  for (std::int64_t i = 0; i < count; ++i) read(random() % choices);
  const double each = nanoseconds_each(Clock::now() - start, count);
  return {{kTime, each}, {"us", each / 1000}};
}

class BareFile {
 public:
  explicit BareFile(const std::filesystem::path& path) : fd_(open_to_read(path)) {}

  [[nodiscard]] std::size_t read_at(std::uint64_t offset, std::span<char> buffer) const {
    return checked(pread(fd_.get(), buffer.data(), buffer.size(), static_cast<off_t>(offset)),
                   "pread");
  }

  // It is told the size, so one read does, and it does not clear the memory first.
  static void check_whole(const std::filesystem::path& path, std::size_t size,
                          std::uint64_t offset) {
    const UniqueFd fd = open_to_read(path);
    const auto data = std::make_unique_for_overwrite<char[]>(size + 1);
    const std::size_t got = checked(read(fd.get(), data.get(), size + 1), "read");
    require_pattern({data.get(), got}, size, offset);
  }

 private:
  UniqueFd fd_;
};

class FiberFile {
 public:
  explicit FiberFile(const std::filesystem::path& path) : file_(require_ok(File::open(path))) {}

  [[nodiscard]] std::size_t read_at(std::uint64_t offset, std::span<char> buffer) const {
    return require_ok(file_.read_at(offset, buffer));
  }

  static void check_whole(const std::filesystem::path& path, std::size_t size,
                          std::uint64_t offset) {
    require_pattern(require_ok(read_file(path)), size, offset);
  }

 private:
  File file_;
};

template <class Reader>
Figures read_blocks(std::size_t size, std::int64_t count) {
  constexpr std::size_t kFileBytes = 64 << 20;
  const PatternFiles files(1, kFileBytes);
  const Reader file(files.path(0));
  std::string buffer(size, 0);
  return time_random_reads(count, kFileBytes / size, [&](std::size_t block) {
    const std::uint64_t offset = block * size;
    require_pattern({buffer.data(), file.read_at(offset, buffer)}, size, offset);
  });
}

template <class Reader>
Figures read_whole_files(std::size_t file_count, std::size_t size, std::int64_t count) {
  const PatternFiles files(file_count, size);
  return time_random_reads(count, file_count, [&](std::size_t i) {
    Reader::check_whole(files.path(i), size, files.offset(i));
  });
}

Workload block_reads(const std::string& label, std::size_t size, std::int64_t count) {
  return {.name = "read_at/" + std::to_string(size),
          .operations = count,
          .contenders = beside_floor(std::bind_front(read_blocks<FiberFile>, size),
                                     std::bind_front(read_blocks<BareFile>, size)),
          .rows = {{"read_at, " + label + " cached", "us", "us", times_floor(1.5)}}};
}

Workload whole_reads(const std::string& label, std::size_t files, std::size_t size,
                     std::int64_t count, std::optional<Target> target) {
  return {.name = "read_file/" + std::to_string(size),
          .operations = count,
          .contenders = beside_floor(std::bind_front(read_whole_files<FiberFile>, files, size),
                                     std::bind_front(read_whole_files<BareFile>, files, size)),
          .rows = {{"read_file, " + label + " cached", "us", "us", std::move(target)}}};
}

}  // namespace

std::vector<Workload> file_workloads() {
  return {block_reads("4 KiB", 4096, 50'000), block_reads("1 MiB", 1 << 20, 500),
          whole_reads("3 KB", 1000, 3000, 20'000, times_floor(2)),
          whole_reads("16 MiB", 2, 16 << 20, 20, std::nullopt)};
}

}  // namespace fiberio::bench
