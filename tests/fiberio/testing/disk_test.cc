#include <set>
#include <string>
#include <vector>

#include "hosts.h"

namespace fiberio::test {
namespace {

// What the file "data" holds after a host has run `write` and crashed, over many seeds.
std::set<std::string> outcomes_of_a_crash_after(void (*write)()) {
  std::set<std::string> outcomes;
  for_seeds(300, [&] {
    int lives = 0;
    Host& db = add_host("db", [&] {
      if (++lives == 1) {
        write();
      } else {
        outcomes.insert(read_file("data").value_or("(missing)"));
      }
      return absl::OkStatus();
    });
    let_time_pass();
    db.restart();
    let_time_pass();
    // What one crash has kept, the next keeps too.
    const std::size_t known = outcomes.size();
    db.restart();
    let_time_pass();
    EXPECT_EQ(outcomes.size(), known);
  });
  return outcomes;
}

File make_synced(const std::string& text) {
  File file = File::open("data", File::Mode::create).value();
  EXPECT_OK(file.write_at(0, text));
  EXPECT_OK(file.sync());
  return file;
}

using Outcomes = std::set<std::string>;

TEST(SimulatedDisk, ASyncMakesTheDataAndTheNameLast) {
  EXPECT_EQ(outcomes_of_a_crash_after([] { make_synced("kept"); }), Outcomes{"kept"});
}

TEST(SimulatedDisk, AWriteThatWasNotSyncedIsKeptLostOrTorn) {
  EXPECT_EQ(outcomes_of_a_crash_after([] { EXPECT_OK(make_synced("old").write_at(1, "XY")); }),
            (Outcomes{"old", "oXY", "oXd", "olY"}));
}

TEST(SimulatedDisk, ALaterWriteMayOutlastAnEarlierOne) {
  const auto write = [] {
    const File file = make_synced("");
    EXPECT_OK(file.write_at(0, "a"));
    EXPECT_OK(file.write_at(1, "b"));
  };
  EXPECT_EQ(outcomes_of_a_crash_after(write), (Outcomes{"", "a", "ab", std::string("\0b", 2)}));
}

TEST(SimulatedDisk, ClosingSyncsNeitherTheDataNorTheName) {
  const auto write = [] {
    File file = File::open("data", File::Mode::create).value();
    EXPECT_OK(file.write_at(0, "x"));
    EXPECT_OK(file.close());
  };
  EXPECT_EQ(outcomes_of_a_crash_after(write), (Outcomes{"(missing)", "", "x"}));
}

TEST(SimulatedDisk, ReplacingAFileInPlaceCanLeaveItEmpty) {
  const auto write = [] {
    make_synced("old");
    EXPECT_OK(File::open("data", File::Mode::replace)->write_at(0, "N"));
  };
  EXPECT_EQ(outcomes_of_a_crash_after(write), (Outcomes{"old", "", "N", "Nld"}));
}

TEST(SimulatedDisk, EachHostHasItsOwnWhereEveryFolderExists) {
  for_seeds(3, [] {
    EXPECT_OK(File::open("/var/db/./log", File::Mode::create_new)->write_at(0, "mine"));
    EXPECT_EQ(read_file("var//db/log").value(), "mine");
    EXPECT_ERRNO(File::open("/var/db"), EISDIR);
    EXPECT_ERRNO(File::open("/var/db/log/more", File::Mode::create), ENOTDIR);
    EXPECT_ERRNO(read_file("/etc/passwd"), ENOENT);
    add_host("other", [] {
      EXPECT_ERRNO(read_file("/var/db/log"), ENOENT);
      return absl::OkStatus();
    });
    let_time_pass();
  });
}

TEST(SimulatedDisk, ReadsMatchAStringThatIsWrittenAlike) {
  for_seeds(20, [] {
    const File file = File::open("data", File::Mode::create).value();
    std::string model;
    for (int i = 0; i < 10; ++i) {
      const std::size_t offset = testing::random_below(20'000);
      const std::string bytes = noise(1 + testing::random_below(i % 2 == 0 ? 100 : 9000));
      EXPECT_OK(file.write_at(offset, bytes));
      model.resize(std::max(model.size(), offset + bytes.size()));
      model.replace(offset, bytes.size(), bytes);
      const std::size_t start = testing::random_below(static_cast<int>(model.size()));
      std::string part(testing::random_below(9000), '?');
      part.resize(file.read_at(start, part).value());
      EXPECT_TRUE(part == model.substr(start, part.size()));
    }
    EXPECT_TRUE(file.read_all().value() == model);
    EXPECT_OK(file.write_at(std::uint64_t{1} << 50, "far"));
    EXPECT_EQ(file.size().value(), (std::uint64_t{1} << 50) + 3);
  });
}

TEST(SimulatedOffload, CallsOverlapAndEndInAnyOrder) {
  std::set<std::string> orders;
  for_seeds(50, [&] {
    std::string order;
    EXPECT_OK(with_scope([&](Scope& scope) {
      for (const char name : {'a', 'b', 'c'})
        scope.spawn([&, name] { order += offload([name] { return name; }); });
    }));
    orders.insert(order);
    EXPECT_EQ(what_is_thrown<std::runtime_error>(
                  [] { offload([] { throw std::runtime_error("passed on"); }); }),
              "passed on");
  });
  EXPECT_EQ(orders.size(), 6U);
}

TEST(SimulatedOffload, ACallIgnoresItsCallersInterruptionUntilItIsCutShort) {
  for_seeds(20, [] {
    Event stop;
    const Timeout timeout(1s);
    const TimePoint start = now();
    EXPECT_OK(offload([&] { return stop.wait(); }, [&] { stop.set(); }));
    EXPECT_GE(now() - start, 1s);
  });
}

TEST(SimulatedOffload, ABlockingPoolKeepsItsBoundAndDropsWhatIsStillQueued) {
  BlockingPool pool(2);
  for_seeds(20, [&] {
    int running = 0;
    int most = 0;
    int calls = 0;
    const auto call = [&] {
      ++calls;
      most = std::max(most, ++running);
      EXPECT_OK(pool.run([] { let_time_pass(2s); }));
      --running;
    };
    EXPECT_OK(with_scope([&](Scope& scope) {
      for (int i = 0; i < 5; ++i) scope.spawn([&] { EXPECT_OK(pool.run(call)); });
      let_time_pass();
      const Timeout timeout(1ms);
      EXPECT_TIMED_OUT(pool.run(call));
    }));
    EXPECT_EQ(most, 2);
    EXPECT_EQ(calls, 5);
  });
}

TEST(SimulatedOffload, ManyCallsCanUseFilesAtOnce) {
  for_seeds(2, [] {
    make_synced("text");
    EXPECT_OK(with_scope([](Scope& scope) {
      for (int i = 0; i < 100; ++i)
        scope.spawn([] { EXPECT_EQ(read_file("data").value(), "text"); });
    }));
  });
}

}  // namespace
}  // namespace fiberio::test
