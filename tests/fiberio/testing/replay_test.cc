#include <array>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <string>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "hosts.h"

namespace fiberio::test {
namespace {

// Uses a little of everything, and fails with all that it has seen.
absl::Status tell_a_history() {
  const auto story = std::make_shared<std::string>();
  Host& db = add_server("db", [story](TcpStream& client) {
    const File log = File::open("log", File::Mode::create).value();
    absl::StrAppend(story.get(), log.read_all().value(), client.fd(),
                    client.peer_address().to_string());
    for (std::string part; !(part = read_some(client).value()).empty();) {
      absl::StrAppend(story.get(), part, now().time_since_epoch().count());
      log.write_at(log.size().value(), part).IgnoreError();
    }
    return absl::OkStatus();
  });
  for (int round = 0; round < 3; ++round) {
    TcpStream stream = TcpStream::connect("db:7000").value();
    for (int i = 0; i < 5; ++i) {
      EXPECT_OK(stream.write_all("a few more words"));
      let_time_pass(testing::random_below(3000) * 1us);
    }
    db.restart();
    let_time_pass();
  }
  return absl::UnknownError(*story);
}

std::string history_of(std::uint64_t seed) {
  return std::string(testing::simulate(seed, tell_a_history).message());
}

TEST(Replay, OneSeedIsOneHistoryWhateverRanBeforeOrRunsBeside) {
  std::array<std::string, 20> first;
  for (std::size_t seed = 0; seed < first.size(); ++seed) first[seed] = history_of(seed);
  EXPECT_EQ(std::set(first.begin(), first.end()).size(), first.size());
  const auto repeat = [&] {
    for (std::size_t seed = first.size(); seed-- > 0;) EXPECT_EQ(history_of(seed), first[seed]);
  };
  const std::jthread beside(repeat);
  repeat();
  const absl::Status after_others = testing::explore(7, {.shrink = false}, [] {
    const absl::Status status = tell_a_history();
    return testing::current_seed() == 7 ? status : absl::OkStatus();
  });
  EXPECT_MENTIONS(after_others, first[7]);
}

TEST(Replay, OneSeedIsOneHistoryInAnotherProcess) {
  // The child runs this test afresh, up to its own statement, so the parent's value comes by the
  // pattern and not by the variable.
  const auto digest = [] {
    return absl::StrCat("<", std::hash<std::string>()(history_of(3)), ">");
  };
  EXPECT_EXIT((std::fputs(digest().c_str(), stderr), std::_Exit(0)), ::testing::ExitedWithCode(0),
              digest());
}

TEST(Replay, AFailureGivesTheSeedAndTheLastEventsByHostAndTime) {
  const auto body = [](bool aborts) {
    Host& db = add_echo_server("db");
    add_host("replica", sleep_for_ever).crash();
    TcpStream stream = TcpStream::connect("db:7000").value();
    for (int i = 0; i < 100; ++i) EXPECT_OK(echo_through(stream, "x"));
    testing::partition(db, testing::this_host());
    if (aborts) std::abort();
    return absl::DataLossError("gone");
  };
  const absl::Status status =
      testing::simulate(9, {.network = {.longest_delay = 0s}}, [&] { return body(false); });
  EXPECT_CODE(status, kDataLoss);
  EXPECT_MENTIONS(status, "gone\nThe last events of seed 9:\n  0.000000 s  db starts\n  ...\n");
  EXPECT_MENTIONS(status, "\n  1.000000 s  replica crashes");
  EXPECT_MENTIONS(status,
                  "\n  1.000000 s  test-body:32768 receives 1 bytes from db:7000\n  1.000000 s  db "
                  "is cut off from test-body");
  EXPECT_DEATH(testing::simulate(9, [&] { return body(true); }).IgnoreError(),
               "FIBERIO_SEED=9.*db is cut off");
}

// It fails if a crash takes a write that was not synced. All its other faults are beside the point.
absl::Status lose_a_write_among_many_faults(int& crashes) {
  crashes = 0;
  add_echo_server("echo");
  TcpStream stream = TcpStream::connect("echo:7000").value();
  std::string found;
  Host& db = add_host("db", [&] {
    const File file = File::open("data", File::Mode::create).value();
    found = crashes == 0 ? "x" : file.read_all().value();
    return crashes == 0 ? file.write_at(0, "x") : absl::OkStatus();
  });
  for (int round = 0; round < 20; ++round) {
    EXPECT_OK(echo_through(stream, "chatter that may be split or late"));
    let_time_pass();
    if (testing::random_below(2) == 0) continue;
    ++crashes;
    db.restart();
  }
  let_time_pass();
  db.crash();
  return found == "x" ? absl::OkStatus()
                      : absl::DataLossError(absl::StrCat("lost after ", crashes, " crashes"));
}

absl::Status explore_with(const char* seed, const char* faults,
                          absl::FunctionRef<absl::Status()> body) {
  setenv("FIBERIO_SEED", seed, 1);
  setenv("FIBERIO_FAULTS", faults, 1);
  const absl::Cleanup unset = [] {
    unsetenv("FIBERIO_SEED");
    unsetenv("FIBERIO_FAULTS");
  };
  return testing::explore(100, body);
}

TEST(Shrinking, LeavesOnlyTheFaultsThatMatterAndSaysHowToReplayThem) {
  int crashes = 0;
  const auto body = [&] { return lose_a_write_among_many_faults(crashes); };
  const absl::Status status = testing::explore(100, body);
  EXPECT_CODE(status, kDataLoss);
  const std::string message(status.message());
  const auto word_after = [&](const std::string& label) {
    const std::size_t start = message.rfind(label) + label.size();
    return message.substr(start, message.find_first_of(" )", start) - start);
  };
  ASSERT_TRUE(mentions(status, "It also fails with only 2 of its "));
  EXPECT_GT(std::stoi(word_after("of its ")), 10);
  const std::string seed = word_after("FIBERIO_SEED=");
  const std::string faults = " " + absl::AsciiStrToUpper(word_after("FIBERIO_FAULTS=")) + "\r\n";

  const absl::Status replayed = explore_with(seed.c_str(), faults.c_str(), body);
  EXPECT_EQ(crashes, 1);
  EXPECT_MENTIONS(status,
                  std::string(replayed.message().substr(replayed.message().find("(replay"))));
  EXPECT_OK(explore_with(seed.c_str(), "none", body));
  EXPECT_MENTIONS(explore_with(seed.c_str(), "z1", body), "FIBERIO_FAULTS is \"z1\"");
  EXPECT_MENTIONS(explore_with("", "c1", body), "needs FIBERIO_SEED");
  EXPECT_FALSE(mentions(testing::explore(100, {.shrink = false}, body), "also fails"));
}

TEST(Shrinking, DoesNotStrayToAnotherFailure) {
  const absl::Status status = testing::explore(1, [] {
    add_host("db", sleep_for_ever);
    int faults = 0;
    for (int i = 0; i < 10; ++i) faults += testing::random_below(1'000'000) != 0 ? 1 : 0;
    return absl::InternalError(faults >= 3 ? absl::StrCat("too many: ", faults) : "too few");
  });
  EXPECT_MENTIONS(status, "only 3 of its 10 faults");
  EXPECT_MENTIONS(status, "): too many: 3");
}

TEST(Shrinking, EndsALoopThatDrawsUntilItGetsAnotherAnswer) {
  const absl::Status status = testing::explore(1, [] {
    add_host("db", sleep_for_ever);
    for (int i = 0; i < 10; ++i) testing::random_below(1'000'000);
    while (testing::random_below(1'000'000) == 0) {
    }
    return absl::InternalError("the bug");
  });
  EXPECT_MENTIONS(status,
                  "only 1 of its 11 faults (replay it with FIBERIO_SEED=1 FIBERIO_FAULTS=c10)");
}

TEST(ShrinkingDeathTest, AnAbortGivesItsFaultsAndTheFirstFailure) {
  const auto body = [] {
    add_host("db", sleep_for_ever);
    if (testing::random_below(1'000'000) == 0) std::abort();
    return absl::InternalError("the bug");
  };
  EXPECT_DEATH(testing::explore(1, body).IgnoreError(),
               "FIBERIO_SEED=1 FIBERIO_FAULTS=none.*the seed gives: the bug");
}

}  // namespace
}  // namespace fiberio::test
