#include "runtime/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace fiberio::detail {
namespace {

namespace fs = std::filesystem;

enum class Version : std::uint8_t { v1, v2 };

constexpr int kUnlimited = std::numeric_limits<int>::max();

bool lists_cpu(const std::string& controllers) {
  return absl::StrContains("," + controllers + ",", ",cpu,");
}

fs::path unescape(const std::string& path) {
  return absl::StrReplaceAll(path,
                             {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// A line reads "ID:CONTROLLERS:PATH", and v2's names no controllers. Empty if there is none.
fs::path own_cgroup(const fs::path& root, Version version) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (version == Version::v1 ? lists_cpu(fields[1]) : fields[1].empty()) return fields[2];
  }
  return {};
}

// No limit is written "-1" in v1 and "max" in v2; neither reads as a positive number.
int quota_of(const fs::path& cgroup, Version version) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (version == Version::v1) {
    std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<int>(std::min<std::int64_t>(((quota - 1) / period) + 1, kUnlimited));
}

// Returns the tightest quota on the way from a mount point down to the process's cgroup. `descent`
// is that way, and is empty or starts upward if the mount does not show the cgroup.
int tightest_quota(fs::path folder, const fs::path& descent, Version version) {
  if (descent.empty() || *descent.begin() == "..") return kUnlimited;
  int tightest = quota_of(folder, version);
  for (const fs::path& step : descent) {
    folder /= step;
    tightest = std::min(tightest, quota_of(folder, version));
  }
  return tightest;
}

// The kernel refuses a mask narrower than its own, and one cpu_set_t holds only 1,024 CPUs.
int cpus_in_affinity() {
  constexpr std::size_t kMostSets = 1024;
  for (std::size_t sets = 1; sets <= kMostSets; sets *= 2) {
    std::vector<cpu_set_t> mask(sets);
    const std::size_t bytes = sets * sizeof(cpu_set_t);
    if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
    if (errno != EINVAL) break;
  }
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const fs::path& root) {
  int tightest = kUnlimited;
  // A line reads "ID PARENT DEVICE TOP POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS". TOP is
  // the cgroup that appears at the mount point; in a container, that is often the container's own.
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool is_v1 = type == "cgroup" && lists_cpu(fields.back());
    if (!is_v1 && type != "cgroup2") continue;
    const Version version = is_v1 ? Version::v1 : Version::v2;
    const fs::path point = root / unescape(fields[4]).relative_path();
    const fs::path descent = own_cgroup(root, version).lexically_relative(unescape(fields[3]));
    tightest = std::min(tightest, tightest_quota(point, descent, version));
  }
  if (tightest == kUnlimited) return std::nullopt;
  return tightest;
}

int usable_cpus() {
  return std::max(1, std::min(cpus_in_affinity(), cgroup_cpu_quota().value_or(kUnlimited)));
}

}  // namespace fiberio::detail
