#pragma once

#include <fcntl.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/pattern.h"
#include "support/posix.h"
#include "support/require.h"
#include "support/temporary_folder.h"

namespace fiberio::bench {

// Temporary files of one size that hold the pattern, each going on where the one before ends. They
// have just been written, so they are in the page cache.
class PatternFiles {
 public:
  PatternFiles(std::size_t count, std::size_t size) : size_(size) {
    for (std::size_t i = 0; i < count; ++i) {
      std::ofstream file(paths_.emplace_back(folder_.file(std::to_string(i))));
      file << pattern(size, offset(i)) << std::flush;
      require(file.good(), "cannot write to the temporary folder");
    }
  }

  [[nodiscard]] const std::filesystem::path& path(std::size_t i) const { return paths_[i]; }
  [[nodiscard]] std::uint64_t offset(std::size_t i) const { return i * size_; }

 private:
  test::TemporaryFolder folder_;
  std::size_t size_;
  std::vector<std::filesystem::path> paths_;
};

inline UniqueFd open_to_read(const std::filesystem::path& path) {
  return UniqueFd(checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open"));
}

}  // namespace fiberio::bench
