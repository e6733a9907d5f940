#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include <absl/status/statusor.h>

#include <fiberio/sync/detail/channel_core.h>

namespace fiberio {
template <class T>
class Channel;
}

namespace fiberio::detail {

template <class T>
class TypedChannel final : public ChannelCore {
 public:
  explicit TypedChannel(std::size_t capacity)
      : ChannelCore(capacity, sizeof(T)),
        slots_(capacity == 0 ? nullptr : std::allocator<T>().allocate(capacity)) {}
  TypedChannel(const TypedChannel&) = delete;
  TypedChannel& operator=(const TypedChannel&) = delete;
  ~TypedChannel() {
    shut_down();
    if (slots_ != nullptr) std::allocator<T>().deallocate(slots_, capacity());
  }

 private:
  void move_to_slot(void* from_sender, std::size_t slot) override {
    std::construct_at(slots_ + slot, std::move(*static_cast<T*>(from_sender)));
  }
  void move_from_slot(std::size_t slot, void* to_receiver) override {
    move_across(slots_ + slot, to_receiver);
    destroy_slot(slot);
  }
  void move_across(void* from_sender, void* to_receiver) override {
    static_cast<absl::StatusOr<T>*>(to_receiver)->emplace(std::move(*static_cast<T*>(from_sender)));
  }
  void destroy_slot(std::size_t slot) override { std::destroy_at(slots_ + slot); }

  T* const slots_;
};

// An item goes straight into the StatusOr that is returned: a second move might throw, and lose it.
// Until then it holds this, the one error that abseil makes without a call.
inline absl::Status no_item() { return absl::CancelledError(); }

template <class T>
void settle(absl::StatusOr<T>& item, absl::Status status) {
  if (!status.ok()) item = std::move(status);
}

// `Held` is T&& or T& for a value that stays with the caller, or T for a copy.
template <class T, class Held>
class SendCase : public ChannelCase {
 public:
  SendCase(Channel<T>& channel, Held value)
      : ChannelCase(channel.core_, ChannelCore::End::send), value_(std::forward<Held>(value)) {}
  void call(auto& handler) { handler(status()); }

  static constexpr bool kMayBeKept = !std::is_rvalue_reference_v<Held>;
  void renew() {
    if (is_done() && !std::is_reference_v<Held>) kind = Kind::disabled;  // Its copy has gone.
    forget_result();
  }

 private:
  Binding bind() final { return bind_to(std::addressof(value_)); }
  Held value_;
};

template <class T>
class ReceiveCase : public ChannelCase {
 public:
  explicit ReceiveCase(Channel<T>& channel)
      : ChannelCase(channel.core_, ChannelCore::End::receive) {}
  void call(auto& handler) {
    if (!is_done()) item_ = status();
    handler(std::move(item_));
  }
  void renew() {
    if (was_performed()) item_ = no_item();
    forget_result();
  }

 private:
  Binding bind() final { return bind_to(&item_); }
  absl::StatusOr<T> item_ = no_item();
};

}  // namespace fiberio::detail
