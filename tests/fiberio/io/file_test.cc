#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "support/behaviour.h"
#include "support/both.h"
#include "support/descriptors.h"
#include "support/gate.h"
#include "support/refuse_syscall.h"
#include "support/streams.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

class FileTest : public Behaviour {
 protected:
  [[nodiscard]] File holding(std::string_view contents) const {
    File file = File::open(path_, File::Mode::replace).value();
    EXPECT_OK(file.write_at(0, contents));
    return file;
  }

  const TemporaryFolder folder_;
  const std::string path_ = folder_.file("a file");
};
INSTANTIATE_TEST_SUITE_P(, FileTest, ::testing::ValuesIn(configs({2})),
                         ::testing::PrintToStringParamName());

TEST_ON_BOTH(FileTest, WhatIsWrittenAtAnOffsetIsReadBackThere) {
  const auto use = [&] {
    File file = holding("0123456789");
    EXPECT_OK(file.write_at(8, "abcd"));
    EXPECT_OK(file.write_at(3, ""));
    EXPECT_OK(file.sync());
    EXPECT_EQ(file.size().value(), 12U);
    std::string part(6, '.');
    EXPECT_EQ(file.read_at(9, part).value(), 3U);
    EXPECT_EQ(part, "bcd...");
    EXPECT_EQ(file.read_at(12, part).value(), 0U);
    EXPECT_EQ(file.read_all().value(), "01234567abcd");
    EXPECT_NE(kernel->fcntl(file.fd(), F_GETFD) & FD_CLOEXEC, 0);
    EXPECT_OK(file.close());
    EXPECT_ERRNO(file.close(), EBADF);
    EXPECT_ERRNO(file.read_at(0, part), EBADF);
    EXPECT_ERRNO(file.size(), EBADF);
  };
  runtime().run(use);
  use();  // On a plain thread.
}

TEST_ON_BOTH(FileTest, EachModeDoesWhatItSays) {
  using enum File::Mode;
  runtime().run([&] {
    EXPECT_ERRNO(File::open(path_), ENOENT);
    EXPECT_MENTIONS(File::open(path_, update).status(), path_);
    EXPECT_OK(File::open(path_, create_new, std::filesystem::perms{0600})->write_at(0, "old"));
    if (!is_simulated()) {
      EXPECT_EQ(std::filesystem::status(path_).permissions(), std::filesystem::perms{0600});
    }
    EXPECT_ERRNO(File::open(path_, create_new), EEXIST);
    EXPECT_ERRNO(File::open(path_)->write_at(0, "new"), EBADF);
    EXPECT_EQ(File::open(path_, create)->read_all().value(), "old");
    EXPECT_EQ(File::open(path_, update)->read_all().value(), "old");
    EXPECT_EQ(File::open(path_, replace)->read_all().value(), "");
  });
}

TEST_P(FileTest, APipeOrAFolderIsRefused) {
  ASSERT_EQ(mkfifo(folder_.file("pipe").c_str(), 0600), 0);
  runtime().run([&] {
    EXPECT_ERRNO(File::open(folder_.file("pipe")), ESPIPE);
    EXPECT_ERRNO(read_file(folder_.file("")), EISDIR);
  });
}

TEST_ON_BOTH(FileTest, BadInputIsRefusedByName) {
  runtime().run([&] {
    EXPECT_MENTIONS(File::open(path_ + '\0' + "x", File::Mode::create).status(), "NUL");
    const File file = holding("whole");
    // To io_uring, -1 would mean the file's own position.
    EXPECT_MENTIONS(file.write_at(-1, "x"), "offset -1 is negative or too large");
    EXPECT_CODE(file.read_all(4), kResourceExhausted);
    EXPECT_EQ(file.read_all(5).value(), "whole");
  });
}

TEST_ON_BOTH(FileTest, AWholeFileIsReadWhateverSizeItClaims) {
  runtime().run([&] {
    static const std::string big = noise(300'000);
    EXPECT_OK(holding(big).close());
    EXPECT_TRUE(read_file(path_).value() == big);
    if (is_simulated()) return;
    EXPECT_MENTIONS(read_file("/proc/self/maps").value(), "[stack]");  // It comes in short reads.
    EXPECT_MENTIONS(read_file("/proc/sys/kernel/pid_max").value(), "\n");  // And this in just one.
    EXPECT_MENTIONS(read_file("/dev/zero", 10'000).status(), "longer than the limit of 10000");
  });
}

TEST(ReadFileTest, AFileThatIsReplacedMeanwhileIsReadWholeInOneVersion) {
  const TemporaryFolder folder;
  const std::array paths = {folder.file("read"), folder.file("other")};
  // The shorter ends where one copy on the worker does.
  const std::array versions = {std::string(256 << 10, 'a'), std::string(257 << 10, 'b')};
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(File::open(paths[i], File::Mode::create)->write_at(0, versions[i]));
  }
  const std::jthread swapper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      renameat2(AT_FDCWD, paths[0].c_str(), AT_FDCWD, paths[1].c_str(), RENAME_EXCHANGE);
    }
  });
  Runtime({.workers = 1}).run([&] {
    for (int round = 0; round < scaled(2000); ++round) {
      const std::string bytes = read_file(paths[0]).value();
      ASSERT_EQ(bytes.size(), versions[bytes[0] - 'a'].size());
    }
  });
}

TEST_P(FileTest, AFullDeviceIsNamed) {
  const absl::Status status =
      runtime().run([] { return File::open("/dev/full", File::Mode::update)->write_at(0, "x"); });
  EXPECT_ERRNO(status, ENOSPC);
  EXPECT_MENTIONS(status, "/dev/full");
}

TEST_ON_BOTH(FileTest, AnInterruptedFiberTouchesNothing) {
  const File file = holding("kept");
  runtime().run([&] {
    const Timeout timeout(0s);
    EXPECT_TIMED_OUT(file.write_at(0, "lost"));
    EXPECT_TIMED_OUT(File::open(path_, File::Mode::replace));
  });
  EXPECT_EQ(file.read_all().value(), "kept");
}

TEST_ON_BOTH(FileTest, CloseWaitsForWritesAndEachSucceedsOrLeavesNoTrace) {
  constexpr int kWriters = 32;
  File file = holding(std::string(kWriters, '.'));
  std::string expected(kWriters, '.');
  EXPECT_OK(runtime().run([&] {
    return with_scope([&](Scope& scope) {
      for (int i = 0; i < kWriters; ++i) {
        scope.spawn([&, i] {
          const absl::Status status = file.write_at(i, "x");
          if (status.ok()) expected[i] = 'x';
          if (!status.ok()) {
            EXPECT_ERRNO(status, EBADF);
          }
        });
        if (i % 8 == 0) this_fiber::yield();
      }
      return file.close();
    });
  }));
  EXPECT_EQ(read_file(path_).value(), expected);
}

class FileFailureTest : public OnEachBackend {};
FIBERIO_ON_EACH_BACKEND(FileFailureTest);

void write_past_the_size_limit(Backend backend) {
  const TemporaryFolder folder;
  std::signal(SIGXFSZ, SIG_IGN);
  const rlimit limit = {.rlim_cur = 5000, .rlim_max = 5000};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  const absl::Status status = Runtime({.workers = 1, .backend = backend}).run([&] {
    return File::open(folder.file("f"), File::Mode::create)->write_at(0, std::string(8000, 'x'));
  });
  EXPECT_ERRNO(status, EFBIG);
  EXPECT_MENTIONS(status, "after 5000 of 8000 bytes");
}

TEST_P(FileFailureTest, AShortWriteIsContinuedAndItsFailureSaysHowFarItGot) {
  EXPECT_PASSES_IN_CHILD(write_past_the_size_limit(GetParam()));
}

TEST(FileCloseTest, ItsErrorIsReported) {
  const TemporaryFolder folder;
  File file = File::open(folder.file("f"), File::Mode::create).value();
  const int fd = file.fd();
  std::thread([&] {
    refuse_syscall(SYS_close, EIO);
    const absl::Status status = file.close();
    EXPECT_ERRNO(status, EIO);
    EXPECT_MENTIONS(status, "close " + folder.file("f"));
  }).join();
  ::close(fd);
}

TEST(FileCloseTest, TheDestructorPrintsIt) {
  const TemporaryFolder folder;
  File file = File::open(folder.file("f"), File::Mode::create).value();
  const Fd left_open(file.fd());
  ::testing::internal::CaptureStderr();
  std::thread([&] {
    refuse_syscall(SYS_close, EDQUOT);
    const File doomed = std::move(file);
  }).join();
  EXPECT_MENTIONS(::testing::internal::GetCapturedStderr(), "close " + folder.file("f"));
}

TEST(FileQueueTest, ACallBehindAFullOffloadPoolObeysItsTimeoutAndIsNotMade) {
  const TemporaryFolder folder;
  File file = File::open(folder.file("open"), File::Mode::create).value();
  Runtime runtime({.workers = 1, .offload_threads = 1});
  Gate gate;
  const Fiber<> hog = runtime.spawn([&] { offload([&] { gate.block_until_open(); }); });
  settle();
  runtime.run([&] {
    Timeout timeout(1ms);
    EXPECT_TIMED_OUT(File::open(folder.file("new"), File::Mode::create));
    timeout.reset(1ms);
    EXPECT_TIMED_OUT(file.write_at(0, "lost"));
    EXPECT_OK(file.close());
  });
  gate.open();
  settle();
  EXPECT_FALSE(std::filesystem::exists(folder.file("new")));
  EXPECT_EQ(read_file(folder.file("open")).value(), "");
}

// Syncs the file on this thread, and returns the paths that fsync was called on.
std::vector<std::filesystem::path> paths_synced_by(const File& file) {
  static std::vector<std::filesystem::path> paths;
  detail::Libc spy = detail::libc;
  spy.fsync = [](int fd) {
    paths.push_back(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd)));
    return ::fsync(fd);
  };
  kernel = &spy;
  EXPECT_OK(file.sync());
  kernel = &detail::libc;
  return std::exchange(paths, {});
}

TEST(FileSync, TheFirstAlsoSyncsTheFolderThatHasTheFileByThen) {
  namespace fs = std::filesystem;
  const TemporaryFolder first;
  const TemporaryFolder second;
  const File file = File::open(first.file("log"), File::Mode::create).value();
  fs::rename(first.file("log"), second.file("log"));
  const fs::path path = fs::canonical(second.file("log"));
  EXPECT_EQ(paths_synced_by(file), (std::vector{path, path.parent_path()}));
  EXPECT_EQ(paths_synced_by(file), std::vector{path});
}

TEST(FileSync, SucceedsWhenTheFolderIsGone) {
  const File file = File::open(TemporaryFolder().file("log"), File::Mode::create).value();
  EXPECT_OK(file.sync());
}

void sync_with_no_descriptor_to_spare() {
  const TemporaryFolder folder;
  const File file = File::open(folder.file("log"), File::Mode::create).value();
  rlimit former = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &former), 0);
  const rlimit none = {.rlim_cur = 0, .rlim_max = former.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const absl::Status status = file.sync();
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &former), 0);
  EXPECT_OK(status);
}

TEST(FileSync, NeedsNoSpareDescriptor) {
  EXPECT_PASSES_IN_CHILD(sync_with_no_descriptor_to_spare());
}

}  // namespace
}  // namespace fiberio::test
