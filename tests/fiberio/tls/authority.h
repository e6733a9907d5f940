#pragma once

#include <memory>
#include <string>
#include <utility>

#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <fiberio/fiberio.h>
#include <fiberio/tls/client.h>
#include <fiberio/tls/server.h>

#include "support/temporary_folder.h"

namespace fiberio::test {

// A certificate authority whose files last as long as it does.
class Authority {
 public:
  // A root, or an intermediate that is signed by a root.
  explicit Authority(const std::string& name = "root", const Authority* root = nullptr)
      : is_intermediate_(root != nullptr) {
    certificate_ = (root != nullptr ? root : this)
                       ->sign(name, *key_, NID_basic_constraints, "critical,CA:TRUE", kDay);
    EXPECT_EQ(PEM_write_bio_X509(create(file()).get(), certificate_.get()), 1);
    save(*key_, key_file());
  }

  [[nodiscard]] std::string file() const { return folder_.file("authority.pem"); }
  [[nodiscard]] std::string key_file() const { return folder_.file("authority.key"); }

  // `hosts` is as in "DNS:a.test,IP:127.0.0.1". If it is empty, there is no subjectAltName.
  // A negative lifetime has ended already.
  [[nodiscard]] tls::Identity issue(const std::string& name, const std::string& hosts,
                                    long lifetime = kDay) const {
    const Key key = new_key();
    const Certificate certificate = sign(name, *key, NID_subject_alt_name, hosts, lifetime);
    tls::Identity identity = {folder_.file(name + ".pem"), folder_.file(name + ".key")};
    const File chain = create(identity.certificate_file);
    EXPECT_EQ(PEM_write_bio_X509(chain.get(), certificate.get()), 1);
    if (is_intermediate_) PEM_write_bio_X509(chain.get(), certificate_.get());
    save(*key, identity.key_file);
    return identity;
  }

 private:
  using Key = std::shared_ptr<EVP_PKEY>;
  using Certificate = std::shared_ptr<X509>;
  using File = std::shared_ptr<BIO>;
  static constexpr long kDay = 24L * 60 * 60;

  static Key new_key() {
    return {EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  }
  static File create(const std::string& path) {
    return {BIO_new_file(path.c_str(), "w"), BIO_free};
  }
  static void save(const EVP_PKEY& key, const std::string& path) {
    EXPECT_EQ(
        PEM_write_bio_PrivateKey(create(path).get(), &key, nullptr, nullptr, 0, nullptr, nullptr),
        1);
  }

  Certificate sign(const std::string& name, EVP_PKEY& key, int extension_id,
                   const std::string& extension_value, long lifetime) const {
    Certificate made(X509_new(), X509_free);
    X509* raw = made.get();
    X509_set_version(raw, X509_VERSION_3);
    ASN1_INTEGER_set(X509_get_serialNumber(raw), ++serial_);
    X509_gmtime_adj(X509_getm_notBefore(raw), -kDay);
    X509_gmtime_adj(X509_getm_notAfter(raw), lifetime);
    X509_set_pubkey(raw, &key);
    const std::shared_ptr<X509_NAME> subject(X509_NAME_new(), X509_NAME_free);
    X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_subject_name(raw, subject.get());
    X509_set_issuer_name(raw, X509_get_subject_name(certificate_ ? certificate_.get() : raw));
    if (!extension_value.empty()) {
      X509_EXTENSION* extension =
          X509V3_EXT_conf_nid(nullptr, nullptr, extension_id, extension_value.c_str());
      EXPECT_EQ(X509_add_ext(raw, extension, -1), 1);
      X509_EXTENSION_free(extension);
    }
    EXPECT_GT(X509_sign(raw, key_.get(), EVP_sha256()), 0);
    return made;
  }

  TemporaryFolder folder_;
  bool is_intermediate_;
  Key key_ = new_key();
  Certificate certificate_;
  mutable long serial_ = 0;
};

struct TlsEnds {
  absl::StatusOr<tls::TlsStream> client;
  absl::StatusOr<tls::TlsStream> server;
};

// Runs both sides of a handshake over a pair of connected streams.
template <class Transports>
TlsEnds shake_hands(Runtime& runtime, const tls::Client& client, const tls::Server& server,
                    Transports transports, std::string_view host) {
  auto& [near, far] = transports;
  auto accepted = runtime.spawn([&server, transport = std::move(far)]() mutable {
    return server.handshake(std::move(transport));
  });
  return {client.handshake(std::move(near), host), accepted.join()};
}

}  // namespace fiberio::test
