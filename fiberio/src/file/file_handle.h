#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include <fiberio/reactor/detail/fd_context.h>
#include <fiberio/reactor/detail/request.h>

#include "file/page_cache.h"

namespace fiberio::detail {

// What the calls on an open file share.
struct FileFacts {
  FileFacts(std::string opened_as, Storage where) : path(std::move(opened_as)), storage(where) {}

  const std::string path;
  const Storage storage;
  // It is set once a sync of the folder has ended, and only spares later ones. So it orders
  // nothing.
  mutable Relaxed<bool> is_name_synced;
};

// Whether the caller is to try page_cache.h first. A plain thread may block, and so has nothing to
// gain, and a simulated disk has no such cache.
bool may_use_page_cache();

// The transfers of an open file. A call makes one of these from its File before it can wait, since
// the File may be gone when the wait ends.
class FileHandle {
 public:
  // `facts` is null for a File that was moved from.
  FileHandle(FdRef ref, std::shared_ptr<const FileFacts> facts)
      : ref_(ref), facts_(std::move(facts)) {}

  absl::StatusOr<std::size_t> read_at(std::uint64_t offset, std::span<char> buffer) const;
  absl::StatusOr<std::string> read_all(std::uint64_t likely_size, std::size_t limit) const;
  absl::Status write_at(std::uint64_t offset, std::string_view data) const;
  absl::Status sync() const;
  absl::StatusOr<std::uint64_t> size() const;

  absl::Status check_range(const char* operation, std::uint64_t offset, std::size_t size) const;
  // Returns a function that makes an error's text, so that success does not pay for it.
  [[nodiscard]] auto describe(const char* operation) const {
    return [this, operation] {
      return operation + (" " + (facts_ != nullptr ? facts_->path : "a file"));
    };
  }

  [[nodiscard]] FdRef ref() const { return ref_; }
  [[nodiscard]] Storage storage() const {
    return facts_ != nullptr ? facts_->storage : Storage::other;
  }

 private:
  [[nodiscard]] IoResult read_some(std::uint64_t offset, std::span<char> buffer,
                                   bool& has_ended) const;
  [[nodiscard]] IoResult perform(const Request& request) const;
  [[nodiscard]] IoResult sync_name() const;

  const FdRef ref_;
  const std::shared_ptr<const FileFacts> facts_;
};

}  // namespace fiberio::detail
