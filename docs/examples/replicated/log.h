#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include <fiberio/io/file.h>

namespace example::replicated {

// Every write that the store has taken, in a file and in memory. It is for one fiber at a time.
//
// An entry is "KEY VALUE", and the file has a line "CHECKSUM KEY VALUE" for each. A checksum covers
// the one before it too, so two logs that end in the same checksum are the same throughout.
class Log {
 public:
  // Recovers the entries up to the first that a crash has torn, and erases what follows. Without
  // `sync`, nothing here waits for the disk.
  static absl::StatusOr<Log> open(const std::filesystem::path& path, bool sync);

  // Returns once the entry is on the disk. After one failure every call fails, since nobody knows
  // what the disk holds until the log is opened again.
  absl::Status append(std::string_view entry);

  [[nodiscard]] std::size_t size() const { return records_.size(); }
  [[nodiscard]] std::string_view entry(std::size_t index) const { return records_[index].entry; }
  [[nodiscard]] std::string_view checksum() const;
  // The size that this log had when it had that checksum, if it ever did.
  [[nodiscard]] std::optional<std::size_t> size_at(std::string_view checksum) const;

  struct Lookup {
    std::string value;           // Empty if the key was never set.
    std::size_t since_size = 0;  // The log has given this answer since it had this size.
  };
  [[nodiscard]] Lookup find(std::string_view key) const;

 private:
  struct Record {
    std::string checksum;
    std::string entry;

    [[nodiscard]] std::string line() const { return checksum + ' ' + entry + '\n'; }
  };

  Log(fiberio::File file, bool sync) : file_(std::move(file)), sync_(sync) {}

  [[nodiscard]] Record next_record(std::string_view entry) const;
  void remember(Record record);
  absl::Status write_at_end(std::string_view bytes);

  fiberio::File file_;
  bool sync_;
  std::uint64_t end_ = 0;  // The offset that follows the last record.
  absl::Status failure_;
  std::vector<Record> records_;
  std::map<std::string, Lookup, std::less<>> latest_;
};

}  // namespace example::replicated
