#pragma once

// One host's files. Each has two images: what reads see, and what is sure to outlast a crash. A
// write changes the first, and is listed. A sync applies the list to the second. A crash applies
// whatever parts of the list the seed picks, and then the second image is all that is left.

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "simulation/faults.h"
#include "simulation/history.h"
#include "simulation/open_file.h"

namespace fiberio::detail {

class Disk {
 public:
  Disk(const char* host, History& history) : host_{host}, history_(history) {}

  // `flags` are those of open(2). Every folder exists, and the working one is the root.
  IoResult open(const char* path, int flags, std::shared_ptr<OpenFile>& opened);
  // No file that is open may be used afterwards.
  void crash(Faults& faults);

 private:
  class Handle;

  // A file's bytes. Holes take no memory.
  class Image {
   public:
    std::size_t read(std::uint64_t offset, std::span<char> buffer) const;
    void write(std::uint64_t offset, std::string_view bytes);
    [[nodiscard]] std::uint64_t size() const { return size_; }

   private:
    static constexpr std::size_t kPageSize = 4096;

    std::map<std::uint64_t, std::string> pages_;  // By index. What a short one lacks is zeros.
    std::uint64_t size_ = 0;
  };

  struct Change {
    void apply_to(Image& image) const;

    std::uint64_t offset = 0;
    std::string bytes;  // With none, it empties the file.
  };

  struct Inode {
    void change(Change change);

    bool exists = false;
    bool is_name_synced = false;
    Image visible;
    Image durable;
    std::vector<Change> unsynced;
  };

  // Returns the errno for a path that is a folder or leads through a file, or else 0.
  [[nodiscard]] int check_path(const std::string& path) const;
  // Returns false if the whole change is lost, and may cut it down.
  bool survives(Change& change, const std::string& path, Faults& faults, double chance_of_harm);

  const History::Place host_;
  History& history_;
  std::map<std::string, Inode> files_;  // None is erased, since the history points to the paths.
};

}  // namespace fiberio::detail
