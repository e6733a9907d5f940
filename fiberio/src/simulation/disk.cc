#include "simulation/disk.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

namespace fiberio::detail {

std::size_t Disk::Image::read(std::uint64_t offset, std::span<char> buffer) const {
  if (offset >= size_) return 0;
  buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), size_ - offset));
  std::ranges::fill(buffer, '\0');
  const std::uint64_t end = offset + buffer.size();
  for (auto page = pages_.lower_bound(offset / kPageSize);
       page != pages_.end() && page->first * kPageSize < end; ++page) {
    const std::uint64_t start = std::max(offset, page->first * kPageSize);
    const std::size_t within = start % kPageSize;
    if (within < page->second.size())
      page->second.copy(&buffer[start - offset], end - start, within);
  }
  return buffer.size();
}

void Disk::Image::write(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t within = offset % kPageSize;
    const std::string_view piece = bytes.substr(0, kPageSize - within);
    std::string& page = pages_[offset / kPageSize];
    page.resize(std::max(page.size(), within + piece.size()));
    piece.copy(&page[within], piece.size());
    bytes.remove_prefix(piece.size());
    offset += piece.size();
    size_ = std::max(size_, offset);
  }
}

void Disk::Change::apply_to(Image& image) const {
  if (bytes.empty()) image = Image();
  image.write(offset, bytes);
}

void Disk::Inode::change(Change change) {
  change.apply_to(visible);
  unsynced.push_back(std::move(change));
}

class Disk::Handle final : public OpenFile {
 public:
  Handle(Disk& disk, const std::string& path, Inode& inode, bool is_writable)
      : disk_(disk), path_{path.c_str()}, inode_(inode), is_writable_(is_writable) {}

  [[nodiscard]] IoResult read_at(std::uint64_t offset, std::span<char> buffer) const override {
    return {.value = inode_.visible.read(offset, buffer)};
  }

  IoResult write_at(std::uint64_t offset, std::string_view bytes) override {
    if (!is_writable_) return kNotOpen;
    if (bytes.empty()) return {};
    disk_.history_.note({disk_.host_, "writes # bytes to @", path_, bytes.size()});
    inode_.change({.offset = offset, .bytes = std::string(bytes)});
    return {.value = bytes.size()};
  }

  IoResult sync() override {
    disk_.history_.note({disk_.host_, "syncs @", path_});
    for (const Change& change : inode_.unsynced) change.apply_to(inode_.durable);
    inode_.unsynced.clear();
    inode_.is_name_synced = true;
    return {};
  }

  [[nodiscard]] IoResult size() const override { return {.value = inode_.visible.size()}; }

 private:
  Disk& disk_;
  const History::Place path_;
  Inode& inode_;
  const bool is_writable_;
};

int Disk::check_path(const std::string& path) const {
  for (std::size_t slash = path.find('/', 1); slash != std::string::npos;
       slash = path.find('/', slash + 1)) {
    const auto above = files_.find(path.substr(0, slash));
    if (above != files_.end() && above->second.exists) return ENOTDIR;
  }
  const std::string folder = path + '/';
  for (auto below = files_.lower_bound(folder);
       below != files_.end() && below->first.starts_with(folder); ++below) {
    if (below->second.exists) return EISDIR;
  }
  return path.ends_with('/') ? EISDIR : 0;
}

IoResult Disk::open(const char* path, int flags, std::shared_ptr<OpenFile>& opened) {
  if (*path == '\0') return IoResult::failure(ENOENT);
  std::string whole = (std::filesystem::path("/") / path).lexically_normal().native();
  if (const int error = check_path(whole)) return IoResult::failure(error);
  auto& [name, inode] = *files_.try_emplace(std::move(whole)).first;
  if (inode.exists && (flags & O_EXCL) != 0) return IoResult::failure(EEXIST);
  if (!inode.exists && (flags & O_CREAT) == 0) return IoResult::failure(ENOENT);
  if (!std::exchange(inode.exists, true)) history_.note({host_, "creates @", {name.c_str()}});
  if ((flags & O_TRUNC) != 0 && inode.visible.size() > 0) {
    history_.note({host_, "empties @", {name.c_str()}});
    inode.change({});
  }
  opened = std::make_shared<Handle>(*this, name, inode, (flags & O_ACCMODE) != O_RDONLY);
  return {};
}

bool Disk::survives(Change& change, const std::string& path, Faults& faults,
                    double chance_of_harm) {
  SeededRandom random = faults.roll(Fault::Kind::disk);
  if (!random.with_chance(chance_of_harm) || !faults.inflict(Fault::Kind::disk)) return true;
  const std::size_t size = change.bytes.size();
  if (size < 2 || random.one_in(2)) {
    const char* text = size == 0 ? "loses the emptying of @" : "loses the write at # of @";
    history_.note_landmark({host_, text, {path.c_str()}, change.offset});
    return false;
  }
  history_.note_landmark({host_, "tears the write at # of @", {path.c_str()}, change.offset});
  const std::size_t cut = 1 + random.below(size - 1);
  if (random.one_in(4)) {  // A device may write a later sector first.
    change.bytes.erase(0, cut);
    change.offset += cut;
  } else {
    change.bytes.resize(cut);
  }
  return true;
}

void Disk::crash(Faults& faults) {
  // With one chance for all crashes, a long list of changes would never be kept whole.
  static constexpr std::array kChancesOfHarm = {0.0, 0.25, 0.75, 1.0};
  const double chance = kChancesOfHarm[faults.roll(Fault::Kind::disk).below(kChancesOfHarm.size())];
  for (auto& [path, inode] : files_) {
    if (inode.exists && !inode.is_name_synced && faults.strikes(Fault::Kind::disk, chance / 2)) {
      history_.note_landmark({host_, "loses @, which was never synced", {path.c_str()}});
      inode = Inode();
    }
    inode.is_name_synced = inode.exists;
    if (inode.unsynced.empty()) continue;
    for (Change& change : std::exchange(inode.unsynced, {})) {
      if (survives(change, path, faults, chance)) change.apply_to(inode.durable);
    }
    inode.visible = inode.durable;
  }
}

}  // namespace fiberio::detail
