#pragma once

#include <memory>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <fiberio/fiberio.h>
#include <fiberio/tls/identity.h>

namespace fiberio::test {

// A context of plain OpenSSL, for either role, which checks no certificate.
inline std::shared_ptr<SSL_CTX> plain_context(const tls::Identity& identity) {
  const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX_use_certificate_chain_file(context.get(), identity.certificate_file.c_str());
  SSL_CTX_use_PrivateKey_file(context.get(), identity.key_file.c_str(), SSL_FILETYPE_PEM);
  return context;
}

// Repeats call(ssl) while it waits for input, and returns its error code.
template <class Call>
int complete(SSL* ssl, Call call) {
  for (ERR_clear_error();; wait_readable(SSL_get_rfd(ssl)).IgnoreError()) {
    const int error = SSL_get_error(ssl, call(ssl));
    if (error != SSL_ERROR_WANT_READ) return error;
  }
}

}  // namespace fiberio::test
