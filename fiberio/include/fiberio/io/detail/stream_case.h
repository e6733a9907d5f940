#pragma once

#include <memory>
#include <utility>

#include <absl/container/inlined_vector.h>

#include <fiberio/io/detail/fd_case.h>
#include <fiberio/sync/detail/compound_case.h>
#include <fiberio/sync/detail/plain_cases.h>

namespace fiberio {
class ReadCheck;
class Stream;
}  // namespace fiberio

namespace fiberio::detail {

// on_readable for a Stream.
class StreamCase : public CompoundCase {
 public:
  explicit StreamCase(Stream& stream) : stream_(&stream) {}

  absl::Status expand(CaseParts& parts) override;

 protected:
  absl::Status expand_as_ready(CaseParts& parts);

 private:
  friend class fiberio::ReadCheck;

  struct ReadyPart final : SelectCase {
    bool try_commit(WakeList& /*chosen*/) override { return true; }
  };
  struct EventPart final : EventCase {
    explicit EventPart(std::shared_ptr<Event> event)
        : EventCase(*event, "wait to read a Stream"), kept(std::move(event)) {}
    std::shared_ptr<Event> kept;
  };

  Stream* stream_;
  ReadyPart ready_;
  absl::InlinedVector<UnhandledFdCase, 1> descriptors_;
  absl::InlinedVector<EventPart, 1> events_;
};

}  // namespace fiberio::detail
