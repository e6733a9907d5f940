#pragma once

#include <cstddef>
#include <iterator>
#include <memory>

namespace fiberio::detail {

// Walks a source whose refill(holder) puts the next element in the holder, or returns false.
template <class Source, class Holder>
class InputIterator {
 public:
  using value_type = typename Holder::value_type;
  using difference_type = std::ptrdiff_t;

  explicit InputIterator(Source& source) : source_(&source) { ++*this; }

  value_type& operator*() const { return *holder_; }
  value_type* operator->() const { return std::addressof(*holder_); }
  InputIterator& operator++() {
    if (!source_->refill(holder_)) source_ = nullptr;
    return *this;
  }
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const { return source_ == nullptr; }

 private:
  Source* source_;
  mutable Holder holder_;
};

}  // namespace fiberio::detail
