#pragma once

#include <array>
#include <ctime>
#include <optional>

#include <openssl/ssl.h>

#include <fiberio/schedulers/detail/spin_lock.h>

namespace fiberio::detail {

// Encrypts a server's sessions into tickets, which its clients keep, and decides which of those
// resume. Any thread may use it.
//
// Whoever learns a key can pose as the server to the holders of its tickets, and read their TLS 1.2
// traffic. So keys are random and stay in memory. Each encrypts for one session lifetime, decrypts
// for one more, and is wiped when the next ticket is made or shown.
class TicketIssuer {
 public:
  // Has the context's connections use tickets. The issuer must outlive them. TLS 1.2 sends a ticket
  // in the handshake; for TLS 1.3 that is left to TlsSession.
  void attach(SSL_CTX& context);

 private:
  struct Key {
    ~Key() { OPENSSL_cleanse(this, sizeof *this); }

    std::array<unsigned char, 16> name;  // Each ticket starts with its key's.
    std::array<unsigned char, 32> cipher_key;
    std::array<unsigned char, 32> mac_key;
    std::time_t made;
  };

  // This is OpenSSL's callback, whose arguments SSL_CTX_set_tlsext_ticket_key_evp_cb explains.
  static int choose_key(SSL* ssl, unsigned char* name, unsigned char* iv, EVP_CIPHER_CTX* cipher,
                        EVP_MAC_CTX* mac, int encrypts);

  std::optional<Key> key_to_encrypt();  // Returns nothing if there is no randomness.
  std::optional<Key> key_to_decrypt(const unsigned char* name);
  void retire_old_keys() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_);

  SpinLock lock_;
  std::optional<Key> current_ ABSL_GUARDED_BY(lock_);
  std::optional<Key> previous_ ABSL_GUARDED_BY(lock_);
};

}  // namespace fiberio::detail
