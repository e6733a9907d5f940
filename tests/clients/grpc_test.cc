// gRPC's callback API reaches fibers through a Promise, and its synchronous calls can go to a
// BlockingPool. Even the callback API must stay off the hooks: a contended absl::Mutex may sleep,
// and aborts if another fiber of the thread waits for one meanwhile.

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/client_unary_call.h>

#include <chrono>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <fiberio/debug.h>
#include <fiberio/fiberio.h>

#include "clients/one_worker.h"

namespace fiberio::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kMethod = "/test.Echo/Echo";

grpc::ByteBuffer to_message(const std::string& text) {
  const grpc::Slice slice(text);
  return {&slice, 1};
}

absl::StatusOr<std::string> to_reply(const grpc::Status& status, const grpc::ByteBuffer& message) {
  if (!status.ok()) {
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }
  grpc::Slice slice;
  EXPECT_TRUE(message.DumpToSingleSlice(&slice).ok());
  return std::string(slice.begin(), slice.end());
}

// The server's side of a call. It waits until the test answers it, and then deletes itself.
class HeldCall final : public grpc::ServerGenericBidiReactor {
 public:
  explicit HeldCall(Channel<HeldCall*>& arrivals) : arrivals_(arrivals) { StartRead(&message_); }

  absl::Status await_cancellation() { return cancelled_.wait(); }
  void answer() { StartWriteAndFinish(&message_, {}, grpc::Status::OK); }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::CANCELLED);
    EXPECT_EQ(arrivals_.send(this), kOk);
  }
  void OnCancel() override { cancelled_.set(); }
  void OnDone() override { delete this; }

  Channel<HeldCall*>& arrivals_;
  grpc::ByteBuffer message_;
  Event cancelled_;
};

class Grpc : public OneWorkerTest, private grpc::CallbackGenericService {
 protected:
  static constexpr int kCalls = 50;

  Grpc() {
    int port = 0;
    server_ = grpc::ServerBuilder()
                  .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                  .RegisterCallbackGenericService(this)
                  .BuildAndStart();
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // Whatever the environment says.
    channel_ = grpc::CreateCustomChannel("ipv4:127.0.0.1:" + std::to_string(port),
                                         grpc::InsecureChannelCredentials(), arguments);
  }

  static void on_one_worker_without_hooks(const std::function<void()>& body) {
    Runtime({.workers = 1}).run(body);
  }

  // This is all that a generated stub's synchronous method does.
  absl::StatusOr<std::string> call_synchronously(grpc::ClientContext& context,
                                                 const std::string& text) const {
    grpc::ByteBuffer reply;
    const grpc::Status status = grpc::internal::BlockingUnaryCall(
        channel_.get(), {kMethod, grpc::internal::RpcMethod::NORMAL_RPC}, &context,
        to_message(text), &reply);
    return to_reply(status, reply);
  }

  // The bridge. If the fiber is interrupted, it cancels the call and still waits for the callback,
  // since until then gRPC may use the context and the messages.
  absl::StatusOr<std::string> call_through_a_future(const std::string& text) const {
    grpc::ClientContext context;
    const grpc::ByteBuffer request = to_message(text);
    grpc::ByteBuffer reply;
    const auto promise = std::make_shared<Promise<grpc::Status>>();  // gRPC copies the callback.
    Future<grpc::Status> done = promise->get_future();
    grpc::GenericStub(channel_).UnaryCall(
        &context, kMethod, {}, &request, &reply,
        [promise](grpc::Status status) { promise->set_value(std::move(status)); });
    absl::Status interruption = done.wait();
    if (!interruption.ok()) context.TryCancel();
    const Shield shield;
    const grpc::Status status = done.get().value();
    if (!status.ok() && !interruption.ok()) return interruption;
    return to_reply(status, reply);
  }

  HeldCall& next_call() { return *arrivals_.receive().value(); }

  // Answers none until all have arrived.
  void answer_all(std::size_t count) {
    std::vector<HeldCall*> calls;
    while (calls.size() < count) calls.push_back(&next_call());
    for (HeldCall* call : calls) call->answer();
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    return new HeldCall(arrivals_);
  }

  Channel<HeldCall*> arrivals_{kCalls};
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(Grpc, HasFiftyCallbackCallsAtTheServerAtOnceFromOneWorker) {
  on_one_worker_without_hooks([&] {
    auto fibers = spawn_each(kCalls, [&](int i) {
      EXPECT_EQ(call_through_a_future(std::to_string(i)).value(), std::to_string(i));
    });
    answer_all(kCalls);
    join_all(std::move(fibers));
  });
}

TEST_F(Grpc, HasFiftySynchronousCallsAtTheServerAtOnceFromABlockingPool) {
  BlockingPool pool(kCalls);
  on_one_worker_without_hooks([&] {
    auto fibers = spawn_each(kCalls, [&](int i) {
      grpc::ClientContext context;
      const auto call = [&] { return call_synchronously(context, std::to_string(i)).value(); };
      EXPECT_EQ(pool.run(call).value(), std::to_string(i));
    });
    answer_all(kCalls);
    join_all(std::move(fibers));
  });
}

TEST_F(Grpc, CancelsACallbackCallAtTheServerWhenItsTimeoutExpires) {
  on_one_worker_without_hooks([&] {
    Timeout timeout(1h);
    Fiber<> server = spawn([&] {
      const Shield shield;
      HeldCall& call = next_call();
      timeout.reset(1ms);  // Only now, so that the call is sure to have arrived.
      EXPECT_EQ(call.await_cancellation(), kOk);
      call.answer();
    });
    EXPECT_TRUE(absl::IsDeadlineExceeded(call_through_a_future("unanswered").status()));
    const Shield shield;
    server.join();
  });
}

TEST_F(Grpc, CancelsAnOffloadedSynchronousCallWithItsFiber) {
  on_one_worker_without_hooks([&] {
    Fiber<absl::Status> caller = spawn([&] {
      grpc::ClientContext context;
      return offload([&] { return call_synchronously(context, "unanswered").status(); },
                     [&] { context.TryCancel(); });
    });
    HeldCall& call = next_call();
    caller.cancel();
    EXPECT_TRUE(absl::IsCancelled(caller.join()));
    EXPECT_EQ(call.await_cancellation(), kOk);
    call.answer();
  });
}

using GrpcDeathTest = Grpc;

// One caller parks in epoll_wait, polling for all of them. Another then blocks the worker in a
// futex to wait for it. Sometimes abseil finds its state for the thread in use, and aborts first.
TEST_F(GrpcDeathTest, SynchronousCallsOnTheHooksBlockTheWorkerOrCrash) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto make_calls = [&] {
    Runtime runtime(one_hooked_worker());
    const debug::Watchdog watchdog(
        runtime, {.on_stall = [](const debug::Stall&) { std::_Exit(1); }, .backtrace = false});
    runtime.run([&] {
      auto fibers = spawn_each(kCalls, [&](int) {
        grpc::ClientContext context;
        EXPECT_EQ(call_synchronously(context, "hello").status(), kOk);
      });
      answer_all(kCalls);
      join_all(std::move(fibers));
    });
  };
  EXPECT_DEATH(make_calls(), "");
}

}  // namespace
}  // namespace fiberio::test
