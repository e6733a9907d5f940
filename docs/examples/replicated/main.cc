// A key-value store on two machines that loses no acknowledged write; store.h says how. Start a
// replica and a primary, each in a terminal of its own, and talk to either:
//
//   ./run example replicated --data=/tmp/replica --listen=127.0.0.1:7001
//   ./run example replicated --data=/tmp/primary --replica=127.0.0.1:7001
//   nc 127.0.0.1 7000
//   SET greeting hello, world
//   GET greeting
//
// Kill either and start it again, and nothing is lost. If the primary's machine is gone for good,
// the replica still answers GET. To take writes too, restart it with --replica naming a new one.
//
// A line may have 4,096 bytes, and a key and its value 4,000. The log is never compacted, and must
// fit in memory and in 1 GiB.
//
// All but this file also runs on simulated hosts, under crashes and partitions, in
// tests/examples/simulated_store_test.cc.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>

#include <absl/flags/flag.h>
#include <absl/time/time.h>

#include <fiberio/fiberio.h>

#include "common/server_main.h"
#include "replicated/store.h"

ABSL_FLAG(std::string, data, "", "the FOLDER for this process's log; it is made if it is missing");
ABSL_FLAG(std::string, replica, "", "the replica's HOST:PORT; without it, this is the replica");
ABSL_FLAG(absl::Duration, timeout, absl::FromChrono(example::replicated::Settings().timeout),
          "how long a request may wait for the replica");
ABSL_FLAG(bool, sync, true, "wait for the disk; false can lose writes");
ABSL_FLAG(bool, wait_for_replica, true, "wait for the replica; false can lose writes");

namespace example::replicated {
namespace {

// A new folder's name is data of its parent, and could otherwise be lost in a crash.
absl::Status make_folder(const std::string& folder) {
  if (mkdir(folder.c_str(), 0777) != 0) {
    return errno == EEXIST ? absl::OkStatus()
                           : absl::ErrnoToStatus(errno, "--data: make " + folder);
  }
  const int parent = open((folder + "/..").c_str(), O_RDONLY | O_CLOEXEC);
  const int error = parent >= 0 && fsync(parent) == 0 ? 0 : errno;
  if (parent >= 0) close(parent);
  return absl::ErrnoToStatus(error, "--data: sync the parent of " + folder);
}

// Two processes would overwrite each other's log. The lock lasts until this one ends.
absl::Status lock_folder(const std::string& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0) return absl::OkStatus();
  if (errno == EWOULDBLOCK) return absl::UnavailableError("--data: another process uses " + folder);
  return absl::ErrnoToStatus(errno, "--data: lock " + folder);
}

absl::StatusOr<Settings> make_settings() {
  const std::string folder = absl::GetFlag(FLAGS_data);
  if (folder.empty()) return absl::InvalidArgumentError("--data=FOLDER is required");
  const absl::Duration timeout = absl::GetFlag(FLAGS_timeout);
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("--timeout must be positive");
  }
  if (const std::string replica = absl::GetFlag(FLAGS_replica); !replica.empty()) {
    if (absl::Status found = fiberio::resolve(replica).status(); !found.ok()) {
      return absl::InvalidArgumentError("--replica: " + std::string(found.message()));
    }
  }
  if (absl::Status made = make_folder(folder); !made.ok()) return made;
  if (absl::Status locked = lock_folder(folder); !locked.ok()) return locked;
  return Settings{.log = std::filesystem::path(folder) / Settings().log,
                  .timeout = absl::ToChronoNanoseconds(timeout),
                  .sync = absl::GetFlag(FLAGS_sync),
                  .wait_for_replica = absl::GetFlag(FLAGS_wait_for_replica)};
}

absl::Status run(fiberio::TcpListener& listener, Settings& settings) {
  const std::string replica = absl::GetFlag(FLAGS_replica);
  return replica.empty() ? run_replica(listener, settings)
                         : run_primary(listener, replica, settings);
}

}  // namespace
}  // namespace example::replicated

int main(int argc, char** argv) {
  return example::server_main(argc, argv, "the primary or the replica of a key-value store",
                              example::replicated::run, example::replicated::make_settings);
}
