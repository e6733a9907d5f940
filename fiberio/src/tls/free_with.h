#pragma once

namespace fiberio::detail {

// The deleter of a std::unique_ptr to one of OpenSSL's objects.
template <auto kFree>
struct FreeWith {
  void operator()(auto* object) const { kFree(object); }
};

}  // namespace fiberio::detail
