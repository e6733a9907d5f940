// SQLite needs a BlockingPool. The first test shows how, and the others show why.

#include <sqlite3.h>

#include <chrono>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/debug.h>
#include <fiberio/fiberio.h>

#include "clients/one_worker.h"
#include "support/temporary_folder.h"

namespace fiberio::test {
namespace {

using namespace std::chrono_literals;

using Database = std::unique_ptr<sqlite3, decltype(&sqlite3_close)>;

// The parameter is the journal mode.
class Sqlite : public OneWorkerTest, public ::testing::WithParamInterface<std::string> {
 protected:
  static constexpr int kDefaultMutex = 0;
  static constexpr std::chrono::milliseconds kLongBusyTimeout = 1h;
  static constexpr const char* kIncrement = "BEGIN IMMEDIATE; UPDATE counter SET n = n + 1; COMMIT";

  void SetUp() override {
    ASSERT_EQ(query("PRAGMA journal_mode = " + GetParam()), GetParam());
    ASSERT_EQ(execute(own_, "CREATE TABLE counter AS SELECT 0 AS n"), SQLITE_OK);
  }

  [[nodiscard]] Database open(int mutex_flag, std::chrono::milliseconds busy_timeout) const {
    sqlite3* handle = nullptr;
    EXPECT_EQ(sqlite3_open_v2(folder_.file("test.db").c_str(), &handle,
                              SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | mutex_flag, nullptr),
              SQLITE_OK);
    Database database(handle, sqlite3_close);
    EXPECT_EQ(execute(database, "PRAGMA synchronous = OFF"), SQLITE_OK);  // It is quicker.
    sqlite3_busy_timeout(handle, static_cast<int>(busy_timeout.count()));
    return database;
  }

  static int execute(const Database& database, const char* sql) {
    return sqlite3_exec(database.get(), sql, nullptr, nullptr, nullptr);
  }

  // Returns the only column of the only row.
  [[nodiscard]] std::string query(const std::string& sql) const {
    const auto keep = [](void* result, int /*columns*/, char** values, char** /*names*/) {
      *static_cast<std::string*>(result) = values[0];
      return 0;
    };
    std::string result;
    EXPECT_EQ(sqlite3_exec(own_.get(), sql.c_str(), keep, &result, nullptr), SQLITE_OK);
    return result;
  }

  [[nodiscard]] std::string counter() const { return query("SELECT n FROM counter"); }
  void take_write_lock() const { EXPECT_EQ(execute(own_, "BEGIN IMMEDIATE"), SQLITE_OK); }
  void release_write_lock() const { EXPECT_EQ(execute(own_, "ROLLBACK"), SQLITE_OK); }

 private:
  TemporaryFolder folder_;
  Database own_ = open(kDefaultMutex, kLongBusyTimeout);
};

INSTANTIATE_TEST_SUITE_P(, Sqlite, ::testing::Values("delete", "wal"),
                         [](const auto& test) { return test.param; });

// Each call holds a whole transaction. A COMMIT in a call of its own could queue behind the writers
// that are waiting for it.
TEST_P(Sqlite, WritersThatContendOnABlockingPoolLeaveTheWorkerFree) {
  constexpr int kWriters = 20;
  BlockingPool pool(4);
  Event found_busy;
  const auto sleep_and_retry = [](void* event, int /*tries*/) {
    static_cast<Event*>(event)->set();
    sqlite3_sleep(1);
    return 1;
  };
  std::vector<Database> databases;
  for (int i = 0; i < kWriters; ++i) {
    databases.push_back(open(kDefaultMutex, 0ms));
    sqlite3_busy_handler(databases.back().get(), sleep_and_retry, &found_busy);
  }

  take_write_lock();
  on_one_worker([&] {
    auto writers = spawn_each(kWriters, [&](int i) {
      EXPECT_EQ(pool.run([&] { return execute(databases[i], kIncrement); }).value(), SQLITE_OK);
    });
    EXPECT_EQ(found_busy.wait(), kOk);
    release_write_lock();
    join_all(std::move(writers));
  });
  EXPECT_EQ(counter(), std::to_string(kWriters));
}

// The busy handler sleeps under the connection's mutex, so the hooks let the sleep through.
TEST_P(Sqlite, AWriterOnTheHooksShutsOutTheFiberThatWouldReleaseTheLock) {
  const Database database = open(kDefaultMutex, 10ms);
  take_write_lock();
  on_one_worker([&] {
    Fiber<> holder = spawn([&] { release_write_lock(); });
    EXPECT_EQ(execute(database, kIncrement), SQLITE_BUSY);
    holder.join();
  });
  EXPECT_EQ(counter(), "0");
}

// The watchdog looks once at each stall, and may do so before or between the sleeps. So the writer
// goes on stalling until it is seen in one.
TEST_P(Sqlite, TheWatchdogNamesTheBusyHandlersSleepAndTheConnectionsMutex) {
  const Database database = open(kDefaultMutex, 20ms);
  take_write_lock();
  Promise<debug::Stall> promise;
  Future<debug::Stall> seen = promise.get_future();
  const auto keep_if_asleep = [&](const debug::Stall& stall) {
    if (stall.call.ends_with("sleep")) promise.set_value(stall);
  };
  Runtime runtime(one_hooked_worker());
  const debug::Watchdog watchdog(
      runtime, {.threshold = 4ms, .on_stall = keep_if_asleep, .backtrace = false});
  while (!seen.is_ready()) {
    ASSERT_EQ(runtime.run([&] { return execute(database, kIncrement); }), SQLITE_BUSY);
  }

  // SQLite's mutex begins with its pthread_mutex_t.
  std::ostringstream mutex;
  mutex << "pthread mutex " << sqlite3_db_mutex(database.get()) << ",";
  const std::string lock = seen.get().value().lock;
  EXPECT_TRUE(lock.starts_with(mutex.str())) << lock;
  EXPECT_NE(lock.find("libsqlite3"), std::string::npos) << lock;
}

TEST_P(Sqlite, WritersWithoutAMutexParkInTheBusyHandler) {
  constexpr int kWriters = 20;
  take_write_lock();
  on_one_worker([&] {
    WaitGroup starting(kWriters);
    auto writers = spawn_each(kWriters, [&](int) {
      const Database database = open(SQLITE_OPEN_NOMUTEX, kLongBusyTimeout);
      starting.done();
      EXPECT_EQ(execute(database, kIncrement), SQLITE_OK);
    });
    EXPECT_EQ(starting.wait(), kOk);
    EXPECT_EQ(counter(), "0");
    release_write_lock();
    join_all(std::move(writers));
  });
  EXPECT_EQ(counter(), std::to_string(kWriters));
}

TEST_P(Sqlite, AWriterWithoutAMutexReportsBusyAtATimeout) {
  // Each interrupted sleep returns at once, and SQLite counts it as 100 ms at most.
  const Database database = open(SQLITE_OPEN_NOMUTEX, 2min);
  take_write_lock();
  on_one_worker([&] {
    const Timeout timeout(5ms);
    EXPECT_EQ(execute(database, kIncrement), SQLITE_BUSY);
    EXPECT_TRUE(timeout.expired());
  });
}

TEST_P(Sqlite, AWriterWithoutAMutexStillHoldsTheWorkerWhileItWritesAndSyncs) {
  const Database database = open(SQLITE_OPEN_NOMUTEX, kLongBusyTimeout);
  ASSERT_EQ(execute(database, "PRAGMA synchronous = FULL"), SQLITE_OK);
  on_one_worker([&] {
    bool neighbour_ran = false;
    Fiber<> neighbour = spawn([&] { neighbour_ran = true; });
    EXPECT_EQ(execute(database, kIncrement), SQLITE_OK);
    EXPECT_FALSE(neighbour_ran);
    neighbour.join();
  });
}

}  // namespace
}  // namespace fiberio::test
