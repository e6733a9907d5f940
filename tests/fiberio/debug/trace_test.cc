#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include <fiberio/debug.h>

#include "debug/event_buffer.h"
#include "support/behaviour.h"
#include "support/descriptors.h"
#include "support/gate.h"

namespace fiberio::test {
namespace {

using debug::Trace;
using debug::Tracer;
using Reason = Wakeup::Reason;

// Each of a fiber's turns: what it came after, and what woke it.
std::vector<std::string> story_of(const Trace& trace, std::string_view name) {
  std::vector<std::string> story;
  for (std::size_t index = 0; index < trace.turns.size(); ++index) {
    if (trace.turns[index].name != name) continue;
    std::string& line = story.emplace_back(trace.turns[index].after);
    const auto wake = std::ranges::find(trace.wakes, index, &Trace::Wake::turn);
    if (wake == trace.wakes.end()) continue;
    if (wake->by) line += " by " + trace.turns[*wake->by].name;
    if (wake->cause.waker == kNoWorker) line += " by a thread";
    if (wake->cause.reason == Reason::timer) line += " by a timer";
    if (wake->cause.reason == Reason::io) line += " by " + std::to_string(wake->cause.fd);
  }
  return story;
}

FIBERIO_SUITE_WITH_WORKERS(Tracing, 2);

TEST_P(Tracing, SaysWhereEachFiberRanAndWhatWokeIt) {
  StreamPair pair = StreamPair::connect();
  Event event;
  Tracer tracer(runtime());
  auto subject = runtime().spawn({.name = "subject", .worker = 1}, [&] {
    EXPECT_OK(event.wait());
    EXPECT_OK(read_some(pair.server));
    Timeout timeout(1h);
    auto alarm = spawn({.worker = 1}, [&] { timeout.reset(1ms); });
    EXPECT_TIMED_OUT(sleep_for_ever());
  });
  settle();
  runtime().spawn({.name = "setter", .worker = 0}, [&] { event.set(); }).join();
  settle();
  ASSERT_OK(pair.client.write_all("x"));
  subject.join();
  const Trace trace = tracer.stop();

  const std::vector<std::string> story = story_of(trace, "subject");
  ASSERT_GE(story.size(), 4);
  EXPECT_EQ(story[0], "spawn by a thread");
  EXPECT_EQ(story[1], "wait for an Event by setter");
  EXPECT_MENTIONS(story[2], "read by " + std::to_string(pair.server.fd()));
  EXPECT_TRUE(story[3].starts_with("sleep by") && story[3].ends_with("by a timer")) << story[3];
  for (const Trace::Turn& turn : trace.turns) EXPECT_EQ(turn.worker, turn.name == "setter" ? 0 : 1);
  EXPECT_EQ(trace.dropped, 0);
}

TEST_P(Tracing, CanStartAndStopWhileFibersRunAndItsTurnsNeverOverlap) {
  Channel<int> channel(0);
  std::vector<Fiber<>> fibers;
  for (int index = 0; index < 6; ++index) {
    fibers.push_back(runtime().spawn({.name = std::string(index * 7, 'n')}, [&, index] {
      while (index % 2 == 0 ? channel.send(1).ok() : channel.receive().ok()) spawn([] {}).join();
    }));
  }
  for (int round = 0; round < 10; ++round) {
    Tracer tracer(runtime(), {.bytes_per_worker = 8192});
    ASSERT_OK(channel.send(1));
    const Trace trace = tracer.stop();
    std::array<std::chrono::nanoseconds, 2> free_from = {};
    for (const Trace::Turn& turn : trace.turns) {
      ASSERT_GE(turn.start, std::exchange(free_from[turn.worker], turn.end));
      ASSERT_GE(turn.end, turn.start);
      ASSERT_EQ(turn.name, std::string(turn.name.size() / 7 * 7, 'n'));
    }
  }
}

TEST(Tracer, FollowsTheClockAndShowsTurnsThatAreUnderWay) {
  Runtime runtime({.workers = 1});
  const TimePoint before = now();
  const Trace trace = runtime.run([&] {
    Tracer tracer(runtime);
    EXPECT_OK(this_fiber::sleep_for(20ms));
    return tracer.stop();
  });
  ASSERT_EQ(story_of(trace, "main"),
            (std::vector<std::string>{"start tracing", "sleep by a timer"}));
  EXPECT_GE(trace.turns[1].start, 10ms);
  EXPECT_LE(trace.turns[1].end, now() - before);
}

TEST(Tracer, KeepsTheNewestEventsAndCountsTheRest) {
  Runtime runtime({.workers = 1});
  Tracer tracer(runtime, {.bytes_per_worker = 4096});
  runtime.run([] {
    for (int i = 0; i < 1000; ++i) spawn({.name = std::to_string(i)}, [] {}).join();
  });
  const Trace trace = tracer.stop();
  EXPECT_LT(trace.turns.size(), 4096 / 24);
  EXPECT_GT(trace.dropped, 2800);
  EXPECT_EQ(story_of(trace, "999"), std::vector<std::string>{"spawn by main"});
  EXPECT_GT(trace.complete_from, 0ns);
  EXPECT_MENTIONS(trace.chrome_json(), std::to_string(trace.dropped) + " events before this");
  EXPECT_MENTIONS(trace.heat_map_svg(), "dropped: " + std::to_string(trace.dropped));
}

TEST(Tracer, CountsADescriptorsCallbackAsItsWakeup) {
  Runtime runtime({.workers = 1});
  const Pipe pipe;
  Tracer tracer(runtime);
  ASSERT_OK(add_event(runtime, pipe.reader.get(), Interest::read, [](const absl::Status&) {}));
  settle();
  pipe.put();
  ASSERT_OK(runtime.drain());
  EXPECT_EQ(story_of(tracer.stop(), "add_event callback"),
            std::vector{"spawn by " + std::to_string(pipe.reader.get())});
}

TEST(Tracer, StopsOnceAndWithoutHelpFromAStuckWorker) {
  Runtime runtime({.workers = 1});
  Tracer tracer(runtime);
  const StuckWorker stuck(runtime, 0);
  EXPECT_EQ(tracer.stop().turns.size(), 1);
  EXPECT_EQ(tracer.stop().turns.size(), 0);
}

TEST(Tracer, RefusesTinyBuffersAndASecondTracerUntilTheFirstIsGone) {
  Runtime runtime({.workers = 1});
  EXPECT_THROW(const Tracer refused(runtime, {.bytes_per_worker = 100}), std::invalid_argument);
  {
    const Tracer first(runtime);
    EXPECT_THROW(const Tracer refused(runtime), std::invalid_argument);
    runtime.run([] {});
  }
  EXPECT_EQ(story_of(Tracer(runtime).stop(), "main").size(), 0);
}

TEST(TracerDeathTest, ThatOutlivesItsRuntimeStopsTheProcess) {
  const auto misuse = [] {
    std::optional<Runtime> runtime(RuntimeOptions{.workers = 1});
    const Tracer tracer(*runtime);
    runtime.reset();
  };
  EXPECT_DEATH(misuse(), "destroyed while its Tracer records");
}

TEST(EventBuffer, AlwaysHoldsTheNewestEventsWholeAndIsNearlyFull) {
  std::minstd_rand random(1);
  detail::EventBuffer ring(4096);
  std::vector<std::string> names;
  for (std::uint32_t index = 0; index < 1000; ++index) {
    names.emplace_back(random() % (index % 50 == 0 ? 400 : 20), static_cast<char>(index));
    ring.push({.after = nullptr, .fiber = index}, names.back());
    std::uint32_t expected = index + 1;
    std::size_t bytes = 0;
    ring.for_each_from_newest([&](const detail::TraceEvent& event, std::string_view name) {
      ASSERT_EQ(event.fiber, --expected);
      ASSERT_EQ(name, names[expected].substr(0, 256));
      bytes += sizeof event + name.size();
    });
    ASSERT_TRUE(expected == 0 || bytes > 4096 - (2 * 280)) << bytes;
  }
}

Trace::Wake readiness(int fd, std::chrono::nanoseconds time, std::optional<std::size_t> turn = {}) {
  return {.time = time, .cause = {.reason = Reason::io, .fd = fd}, .by = {}, .turn = turn};
}

Trace two_turns(const std::string& name) {
  return {.workers = 2,
          .turns = {{1, name, 0, 1'000ns, 3'500ns, "wait to read"},
                    {2, "", 1, 4'005ns, 5'000ns, "lock a Mutex"}},
          .wakes = {readiness(7, 500ns, 0), {.time = 2'000ns, .cause = {}, .by = 0, .turn = 1}}};
}

TEST(ChromeJson, HasATrackForEachWorkerASliceForEachTurnAndAnArrowForEachWaker) {
  EXPECT_EQ(two_turns("reader").chrome_json(),
            R"({"displayTimeUnit":"ns","otherData":{"dropped_events":0},"traceEvents":[
{"ph":"M","pid":1,"name":"process_name","args":{"name":"fiberio"}},
{"ph":"M","pid":1,"tid":1,"ts":0.000,"name":"thread_name","args":{"name":"worker 0"}},
{"ph":"M","pid":1,"tid":2,"ts":0.000,"name":"thread_name","args":{"name":"worker 1"}},
{"ph":"X","pid":1,"tid":1,"ts":1.000,"dur":2.500,"name":"reader","args":{"fiber":1,"after":"wait to read","woken_by":"descriptor 7","queued_us":0.500}},
{"ph":"X","pid":1,"tid":2,"ts":4.005,"dur":0.995,"name":"fiber 2","args":{"fiber":2,"after":"lock a Mutex","woken_by":"reader","queued_us":2.005}},
{"ph":"s","pid":1,"tid":1,"ts":2.000,"cat":"wake","name":"wake","id":2},
{"ph":"f","pid":1,"tid":2,"ts":4.005,"cat":"wake","name":"wake","id":2,"bp":"e"}
]}
)");
}

TEST(TraceFormats, ShowAnyNameAsText) {
  const Trace trace = two_turns("\"</svg>&\\\n\xff é");
  EXPECT_MENTIONS(trace.chrome_json(), R"("name":"\"</svg>&\\\\x0a\\xff é")");
  EXPECT_MENTIONS(trace.chrome_json(), R"("woken_by":"\"</svg>&\\\\x0a\\xff é")");
  const std::string svg = trace.heat_map_svg();
  EXPECT_MENTIONS(svg, R"(>&quot;&lt;/svg&gt;&amp;\\x0a\xff é, fd 7</text>)");
  EXPECT_EQ(svg.find("</svg>"), svg.rfind("</svg>"));
  EXPECT_MENTIONS(two_turns("fifteen letters€").heat_map_svg(), ">fifteen letters…, fd 7<");
}

TEST(HeatMap, ShadesEachCellByItsCount) {
  Trace trace;
  trace.wakes.assign(64, readiness(5, 0ms));
  trace.wakes.push_back(readiness(9, 100ms));
  const std::string svg = trace.heat_map_svg();
  EXPECT_MENTIONS(svg, "Wakeups: 65. Descriptors: 2.");
  EXPECT_MENTIONS(svg, R"(<rect x="170" y="50" width="7" height="12" fill="#641230"/>)");
  EXPECT_MENTIONS(svg, R"(<rect x="863" y="63" width="7" height="12" fill="#fde7a9"/>)");
  EXPECT_MENTIONS(svg, ">wakeups per 1 ms<");
  EXPECT_MENTIONS(svg, ">32–64<");
}

TEST(HeatMap, StaysSmallWithManyDescriptorsAndSaysWhenThereAreNone) {
  Trace trace;
  EXPECT_MENTIONS(trace.heat_map_svg(), "No descriptor woke a fiber.");
  for (int fd = 0; fd < 6400; ++fd) trace.wakes.push_back(readiness(fd, 1ms));
  EXPECT_MENTIONS(trace.heat_map_svg(), ">fd 6300 to 6399<");
  EXPECT_LT(trace.heat_map_svg().size(), 20'000);
}

}  // namespace
}  // namespace fiberio::test
