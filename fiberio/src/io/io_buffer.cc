#include <fiberio/io/detail/io_buffer.h>

#include "worker/worker.h"

namespace fiberio::detail {
namespace {

// Anything smaller than a page gets just what it asks for, from malloc.
bool is_cacheable(std::size_t size) { return size >= BufferCache::kGrain; }

}  // namespace

IoBuffer::IoBuffer(std::size_t capacity) {
  Worker* here = Worker::current();
  const BufferCache::Bin bin = is_cacheable(capacity) ? BufferCache::bin_of(capacity) : 0;
  if (bin != 0) capacity = bin * BufferCache::kGrain;
  void* block = here != nullptr && here->buffers().has(bin) ? here->buffers().take(bin)
                                                            : ::operator new(capacity);
  bytes_ = {static_cast<char*>(block), capacity};
}

void IoBuffer::free(std::span<char> bytes) noexcept {
  Worker* here = Worker::current();
  if (here == nullptr || !is_cacheable(bytes.size())) return ::operator delete(bytes.data());
  here->buffers().free(bytes.data(), BufferCache::bin_of(bytes.size()));
}

}  // namespace fiberio::detail
