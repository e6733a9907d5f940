#include "replicated/log.h"

#include <absl/strings/str_cat.h>

#include <fiberio/runtime/timeout.h>

namespace example::replicated {
namespace {

constexpr std::string_view kEmptyChecksum = "0000000000000000";

// The 64-bit FNV-1a hash, in hexadecimal.
std::string checksum_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return absl::StrCat(absl::Hex(hash, absl::kZeroPad16));
}

// The entry on the first line, if that is a record.
std::string_view first_entry(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  return line.substr(line.find(' ') + 1);
}

bool goes_on_after_first_line(std::string_view text) {
  const std::size_t end = text.find('\n');
  return end != text.npos && text.find_first_not_of('\0', end + 1) != text.npos;
}

}  // namespace

absl::StatusOr<Log> Log::open(const std::filesystem::path& path, bool sync) {
  auto file = fiberio::File::open(path, fiberio::File::Mode::create);
  if (!file.ok()) return file.status();
  const absl::StatusOr<std::string> contents = file->read_all();
  if (!contents.ok()) return contents.status();

  Log log(*std::move(file), sync);
  std::string_view rest = *contents;
  while (true) {
    Record record = log.next_record(first_entry(rest));
    const std::string line = record.line();
    if (!rest.starts_with(line)) break;
    rest.remove_prefix(line.size());
    log.remember(std::move(record));
  }

  // Each record is synced before the next is written, so a crash can tear only the last.
  if (sync && goes_on_after_first_line(rest)) {
    return absl::DataLossError(absl::StrCat(path.string(), " is damaged at line ", log.size() + 1));
  }
  // Zeros keep the torn bytes from ever joining later ones. The sync is needed even if there are
  // none, because a process that was killed may have left its last record in the page cache alone.
  absl::Status erased = log.write_at_end(std::string(rest.size(), '\0'));
  if (!erased.ok()) return erased;
  return log;
}

absl::Status Log::append(std::string_view entry) {
  Record record = next_record(entry);
  if (failure_.ok()) failure_ = write_at_end(record.line());
  if (failure_.ok()) remember(std::move(record));
  return failure_;
}

std::string_view Log::checksum() const {
  return records_.empty() ? kEmptyChecksum : records_.back().checksum;
}

std::optional<std::size_t> Log::size_at(std::string_view checksum) const {
  if (checksum == kEmptyChecksum) return 0;
  for (std::size_t size = records_.size(); size > 0; --size) {
    if (records_[size - 1].checksum == checksum) return size;
  }
  return std::nullopt;
}

Log::Lookup Log::find(std::string_view key) const {
  const auto found = latest_.find(key);
  return found == latest_.end() ? Lookup() : found->second;
}

Log::Record Log::next_record(std::string_view entry) const {
  return {checksum_of(std::string(checksum()).append(entry)), std::string(entry)};
}

void Log::remember(Record record) {
  const std::size_t space = record.entry.find(' ');
  latest_[record.entry.substr(0, space)] = {record.entry.substr(space + 1), size() + 1};
  end_ += record.line().size();
  records_.push_back(std::move(record));
}

absl::Status Log::write_at_end(std::string_view bytes) {
  const fiberio::Shield shield;  // An interruption must not come between the write and the sync.
  const absl::Status written = file_.write_at(end_, bytes);
  return written.ok() && sync_ ? file_.sync() : written;
}

}  // namespace example::replicated
