#include "tls/ticket_issuer.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <utility>

#include <openssl/core_names.h>
#include <openssl/rand.h>

#include "tls/resumption.h"

namespace fiberio::detail {
namespace {

// The name that the client asks for chooses the identity, so a ticket is good for that name alone.
// OpenSSL looks at the ticket before its usual callback for SNI, and after this one.
int bind_to_server_name(SSL* ssl, int* alert, void* /*unused*/) {
  const unsigned char* extension = nullptr;
  std::size_t size = 0;
  SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &size);
  SessionContext context;
  if (set_session_context(*ssl, {reinterpret_cast<const char*>(extension), size}, context)) {
    return SSL_CLIENT_HELLO_SUCCESS;
  }
  *alert = SSL_AD_INTERNAL_ERROR;
  return SSL_CLIENT_HELLO_ERROR;
}

int prepare_ticket(SSL* ssl, void* /*unused*/) { return record_session_end(*ssl) ? 1 : 0; }

SSL_TICKET_RETURN judge_ticket(SSL* /*ssl*/, SSL_SESSION* session, const unsigned char* /*name*/,
                               std::size_t /*name_size*/, SSL_TICKET_STATUS status,
                               void* /*unused*/) {
  const bool is_good = status == SSL_TICKET_SUCCESS && !has_ended(*session);
  return is_good ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_IGNORE_RENEW;
}

bool randomize(std::span<unsigned char> bytes) {
  return RAND_bytes(bytes.data(), static_cast<int>(bytes.size())) == 1;
}

}  // namespace

void TicketIssuer::attach(SSL_CTX& context) {
  SSL_CTX_set_app_data(&context, this);
  SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_timeout(&context, kSessionLifetimeSeconds);
  SSL_CTX_set_num_tickets(&context, 0);
  SSL_CTX_set_client_hello_cb(&context, bind_to_server_name, nullptr);
  SSL_CTX_set_session_ticket_cb(&context, prepare_ticket, judge_ticket, nullptr);
  SSL_CTX_set_tlsext_ticket_key_evp_cb(&context, choose_key);
}

// The tickets are as RFC 5077 recommends: AES in CBC mode, and then HMAC with SHA-256.
int TicketIssuer::choose_key(SSL* ssl, unsigned char* name, unsigned char* iv,
                             EVP_CIPHER_CTX* cipher, EVP_MAC_CTX* mac, int encrypts) {
  constexpr int kFailed = -1;
  constexpr int kUnknownKey = 0;
  constexpr int kChosen = 1;
  auto& issuer = *static_cast<TicketIssuer*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
  const std::optional<Key> key =
      encrypts != 0 ? issuer.key_to_encrypt() : issuer.key_to_decrypt(name);
  if (!key) return encrypts != 0 ? kFailed : kUnknownKey;
  if (encrypts != 0) {
    std::ranges::copy(key->name, name);
    if (!randomize({iv, EVP_MAX_IV_LENGTH})) return kFailed;
  }
  char digest[] = OSSL_DIGEST_NAME_SHA2_256;
  const std::array parameters = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
                                 OSSL_PARAM_construct_end()};
  const bool is_set =
      EVP_CipherInit_ex2(cipher, EVP_aes_256_cbc(), key->cipher_key.data(), iv, encrypts,
                         nullptr) == 1 &&
      EVP_MAC_init(mac, key->mac_key.data(), key->mac_key.size(), parameters.data()) == 1;
  return is_set ? kChosen : kFailed;
}

std::optional<TicketIssuer::Key> TicketIssuer::key_to_encrypt() {
  SpinGuard guard(lock_);
  retire_old_keys();
  if (current_) return current_;
  guard.unlock();  // OpenSSL takes locks of its own.
  Key key = {.name = {}, .cipher_key = {}, .mac_key = {}, .made = std::time(nullptr)};
  if (!randomize(key.name) || !randomize(key.cipher_key) || !randomize(key.mac_key)) return {};
  guard.lock();
  if (!current_) current_ = key;
  return current_;
}

std::optional<TicketIssuer::Key> TicketIssuer::key_to_decrypt(const unsigned char* name) {
  const auto is_named = [name](const std::optional<Key>& key) {
    return key && std::equal(key->name.begin(), key->name.end(), name);
  };
  const SpinGuard guard(lock_);
  retire_old_keys();
  if (is_named(current_)) return current_;
  return is_named(previous_) ? previous_ : std::nullopt;
}

void TicketIssuer::retire_old_keys() {
  // The distance counts in either direction, so that setting the clock back prolongs no key.
  const auto age = [now = std::time(nullptr)](const Key& key) { return std::abs(now - key.made); };
  if (current_ && age(*current_) >= kSessionLifetimeSeconds) {
    previous_ = std::exchange(current_, std::nullopt);
  }
  if (previous_ && age(*previous_) >= 2 * kSessionLifetimeSeconds) previous_.reset();
}

}  // namespace fiberio::detail
