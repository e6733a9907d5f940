#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include <openssl/bio.h>

#include <fiberio/io/detail/io_buffer.h>

namespace fiberio::detail {

// The encrypted bytes between OpenSSL and the transport. Each direction has memory only while it
// has bytes. The caller keeps two threads from using it at once.
class CiphertextBuffers {
 public:
  struct Bytes {
    [[nodiscard]] std::size_t size() const { return end - begin; }
    [[nodiscard]] std::string_view view() const { return {memory.data() + begin, size()}; }

    IoBuffer memory;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  CiphertextBuffers() = default;
  CiphertextBuffers(const CiphertextBuffers&) = delete;
  CiphertextBuffers& operator=(const CiphertextBuffers&) = delete;

  // Returns a BIO that reads the input and appends to the output. When the input runs out, it asks
  // OpenSSL to try again later. The caller owns it. Throws std::bad_alloc.
  BIO* make_bio();

  [[nodiscard]] bool has_input() const { return input_.size() > 0; }
  // There must be no input left.
  void set_input(Bytes input) { input_ = std::move(input); }
  // Keeps a few bytes, which may lie unread for long, from holding a large buffer.
  void shrink_input();

  [[nodiscard]] std::size_t output_size() const { return output_.size(); }
  // Makes room for that much more. Returns false if there is no memory.
  [[nodiscard]] bool reserve_output(std::size_t size);
  Bytes take_output() { return std::exchange(output_, {}); }

 private:
  static int read(BIO* bio, char* buffer, std::size_t capacity, std::size_t* size);
  static int write(BIO* bio, const char* data, std::size_t size, std::size_t* written);

  Bytes input_;
  Bytes output_;
};

}  // namespace fiberio::detail
