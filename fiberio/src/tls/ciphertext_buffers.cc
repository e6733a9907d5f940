#include "tls/ciphertext_buffers.h"

#include <algorithm>
#include <cerrno>
#include <new>

#include <openssl/err.h>

namespace fiberio::detail {
namespace {

// An IoBuffer of this size or more comes from the worker's cache, and a smaller one fits exactly.
constexpr std::size_t kPage = 4096;

// Returns false, and leaves the bytes where they are, if there is no memory.
bool reallocate(CiphertextBuffers::Bytes& bytes, std::size_t capacity) try {
  IoBuffer memory(capacity);
  bytes.view().copy(memory.data(), bytes.size());
  bytes = {.memory = std::move(memory), .end = bytes.size()};
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

}  // namespace

BIO* CiphertextBuffers::make_bio() {
  // It is never freed, since a static Runtime's fibers may use it during exit.
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "fiberio");
    if (made == nullptr) throw std::bad_alloc();
    BIO_meth_set_read_ex(made, read);
    BIO_meth_set_write_ex(made, write);
    BIO_meth_set_ctrl(made, control);
    return made;
  }();
  BIO* bio = BIO_new(method);
  if (bio == nullptr) throw std::bad_alloc();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  return bio;
}

void CiphertextBuffers::shrink_input() {
  if (input_.memory.capacity() >= kPage && input_.size() < kPage) reallocate(input_, input_.size());
}

bool CiphertextBuffers::reserve_output(std::size_t size) {
  return output_.end + size <= output_.memory.capacity() ||
         reallocate(output_, std::max(2 * output_.size() + size, kPage));
}

int CiphertextBuffers::read(BIO* bio, char* buffer, std::size_t capacity, std::size_t* size) {
  Bytes& input = static_cast<CiphertextBuffers*>(BIO_get_data(bio))->input_;
  BIO_clear_retry_flags(bio);
  *size = std::min(capacity, input.size());
  if (*size == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  input.view().copy(buffer, *size);
  input.begin += *size;
  if (input.size() == 0) input = {};
  return 1;
}

int CiphertextBuffers::write(BIO* bio, const char* data, std::size_t size, std::size_t* written) {
  auto& buffers = *static_cast<CiphertextBuffers*>(BIO_get_data(bio));
  if (!buffers.reserve_output(size)) {
    BIO_clear_retry_flags(bio);
    ERR_raise(ERR_LIB_SYS, ENOMEM);
    return 0;
  }
  std::copy_n(data, size, buffers.output_.memory.data() + buffers.output_.end);
  buffers.output_.end += size;
  *written = size;
  return 1;
}

}  // namespace fiberio::detail
