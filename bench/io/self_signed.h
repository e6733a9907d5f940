#pragma once

#include <memory>
#include <string>

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <fiberio/tls/identity.h>

#include "support/require.h"
#include "support/temporary_folder.h"

namespace fiberio::bench {

// A new P-256 key and a certificate for it, in one file of the folder.
inline tls::Identity self_signed_identity(const test::TemporaryFolder& folder) {
  constexpr long kLifetimeSeconds = 3600;
  const std::string path = folder.file("identity.pem");
  const std::shared_ptr<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"),
                                      EVP_PKEY_free);
  const std::shared_ptr<X509> certificate(X509_new(), X509_free);
  const std::shared_ptr<BIO> file(BIO_new_file(path.c_str(), "w"), BIO_free);
  require(key && certificate && file, "OpenSSL could not start a certificate");

  X509* raw = certificate.get();
  X509_gmtime_adj(X509_getm_notBefore(raw), 0);
  X509_gmtime_adj(X509_getm_notAfter(raw), kLifetimeSeconds);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(raw), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>("bench"), -1, -1, 0);
  X509_set_issuer_name(raw, X509_get_subject_name(raw));
  X509_set_pubkey(raw, key.get());
  require(X509_sign(raw, key.get(), EVP_sha256()) > 0 && PEM_write_bio_X509(file.get(), raw) == 1 &&
              PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr,
                                       nullptr) == 1,
          "OpenSSL could not write a certificate");
  return {.certificate_file = path, .key_file = path};
}

}  // namespace fiberio::bench
